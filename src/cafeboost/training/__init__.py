"""The wing that needs torch: networks, plans, methods and the loop. It produces an encoder and a head."""

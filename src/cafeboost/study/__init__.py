"""Many runs: sweeping over settings, the papers' tables, reports and diagnoses."""

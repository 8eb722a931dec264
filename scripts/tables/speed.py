"""The benchmarks of speed."""

from common import load, markdown, with_range


def engine() -> str:
    rows = []
    for name in ("engine-cpu", "engine-gpu", "engine-gpu-compiled"):
        figures = load(f"benchmarks/{name}.json")
        setup = f"`{figures['backbone']}`, {figures['environment']['device']}" + ", compiled" * figures["compile"]
        rows.append([setup, f"{figures['engine_images_per_second']['median']:,.0f}", with_range(figures["ratio"])])
    return markdown(["network and device", "images a second", "times a bare loop's"], rows)


def winograd() -> str:
    figures = [load(f"benchmarks/winograd-{each}.json")["speed_up"] for each in ("avx2", "avx512")]
    rows = ([f"`{name}`", *(use["median"] for each in figures for use in each[name].values())] for name in figures[0])
    return markdown(["network", "AVX2, training", "AVX2, inference", "AVX-512, training", "AVX-512, inference"], rows)


def peer() -> str:
    figures = load("benchmarks/icarl-cpu.json")
    names = {"cafeboost": "cafeboost", "avalanche": f"Avalanche {figures['avalanche_version']}", "bare": "bare loop"}
    rows = []
    for name, title in names.items():
        own = figures[name]
        accuracy = f"{own['average_accuracy']['median']:.1f}" if "average_accuracy" in own else ""
        rows.append([title, f"{own['seconds']['median']:.1f}", f"{own['peak_memory_mb']['median']:,.0f}", accuracy])
    return markdown(["iCaRL", "seconds", "peak MB", "pooled"], rows)


def ledger() -> str:
    figures = load("benchmarks/ledger-cpu.json")
    times = figures["seconds"]
    return markdown(
        [f"with {figures['photos']:,} photos", *times], [["seconds", *(f"{k:.2f}" for k in times.values())]]
    )


def photo_speed() -> str:
    figures, names = load("benchmarks/photos-cpu.json"), ("cafeboost", "release", "bare")
    titles = {
        "one_seconds": "`predict` on one photo, whole command, s",
        "open_seconds": "One photo on an open model, s",
        "folder_seconds": f"`predict` on {figures['photos_in_the_folder']} photos, s",
        "add_seconds": f"`learn` of {figures['added']} more photos, s",
        "one_peak_mb": "Peak memory for one photo, MB",
        "folder_peak_mb": "Peak memory for the folder, MB",
        "model_mb": "The model's folder, MB",
    }
    rows = []
    for key, title in titles.items():
        own, form = figures[key], ",.0f" if key.endswith("mb") else ".2f"
        medians = (format(own[name]["median"], form) if name in own else "" for name in names)
        ratios = (own.get(f"{name} / cafeboost") for name in ("release", "bare"))
        rows.append([title, *medians, *(with_range(each) if each else "" for each in ratios)])
    header = ["", "cafeboost", "version 0.2.0", "bare loop", "version 0.2.0 / cafeboost", "bare loop / cafeboost"]
    return markdown(header, rows)


def encoder_speed() -> str:
    figures, rows = load("benchmarks/photos-cpu.json"), []
    titles = {"cafeboost": "cafeboost", "release": "version 0.2.0", "openvino": "OpenVINO int8"}
    for name, title in (titles | {"openvino_merged": "OpenVINO int8, with our merges"}).items():
        seconds, shares = figures["folder_seconds"], [figures[f"{kind}_products"] for kind in ("integer", "float")]
        rate, ratio = figures["photos_in_the_folder"] / seconds[name]["median"], seconds.get(f"{name} / cafeboost")
        products = (f"{each[name]['median']:.0%}" if name in each else "" for each in shares)
        rows.append(
            [title, f"{rate:.1f}", with_range(ratio) if ratio else "", f"{figures['cosine'][name]:.3f}", *products]
        )
    header = ["photos a second", "its time / cafeboost's", "cosine", "time in integer products", "in float products"]
    return markdown(["", *header], rows)


def slim() -> str:
    megabytes = load("slim.json")["megabytes"]
    titles = {"install": "installed", "download": "downloaded by the server", "memory": "the server's peak memory"}
    return markdown(list(titles.values()), [[f"{megabytes[key]:,} MB" for key in titles]])


def photo_scale() -> str:
    rows = []
    for each in (job for name, job in load("benchmarks/photos-scale-cpu.json").items() if name != "environment"):
        title = f"{each['photos']:,} photos, " + (
            f"one more class beside {each['known_classes']:,}" if each["known_classes"] else "a new model"
        )
        rows.append([title, f"{each['seconds']:.1f}", each["peak_mb"]])
    return markdown(["`learn`", "seconds", "peak MB"], rows)


def history_cost() -> str:
    room, time = (load("benchmarks/versions-cpu.json")[key] for key in ("room", "time"))
    rows = [
        [f"Room for {room['versions']} versions of the grocery model", f"{room['added_mb']:.1f} MB"],
        ["A one-photo update on narrow features, after 100 of them", f"{time['early_cpu_ms']:.0f} ms of CPU"],
        [f"The same after {time['updates']:,}", f"{time['late_cpu_ms']:.0f} ms of CPU"],
    ]
    return markdown(["the history", "costs"], rows)


TABLES = (history_cost, engine, winograd, peer, ledger, photo_speed, encoder_speed, slim, photo_scale)

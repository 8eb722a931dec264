"""The benchmarks of speed."""

from common import load, markdown, with_range


def engine() -> str:
    rows = []
    for name in ("engine-cpu", "engine-gpu", "engine-gpu-compiled"):
        figures = load(f"benchmarks/{name}.json")
        setup = f"`{figures['backbone']}`, {figures['environment']['device']}" + ", compiled" * figures["compile"]
        speeds = (f"{figures[f'{loop}_images_per_second']['median']:,.0f}" for loop in ("engine", "bare"))
        rows.append([setup, *speeds, with_range(figures["ratio"])])
    return markdown(["network and device", "engine, images/s", "bare loop, images/s", "ratio"], rows)


def steps() -> str:
    ratios = load("benchmarks/methods-cpu.json")["step_time_over_lucir"]
    return markdown(
        ["method", "step time / LUCIR's"], [[f"`{name}`", with_range(each)] for name, each in ratios.items()]
    )


def peer() -> str:
    figures = load("benchmarks/icarl-cpu.json")
    names = {"cafeboost": "cafeboost", "avalanche": f"Avalanche {figures['avalanche_version']}", "bare": "bare loop"}
    rows = []
    for name, title in names.items():
        own = figures[name]
        accuracy = with_range(own["average_accuracy"]) if "average_accuracy" in own else ""
        medians = (f"{own[key]['median']:.1f}" for key in ("seconds", "start_up_seconds"))
        rows.append([title, *medians, f"{own['peak_memory_mb']['median']:,.0f}", accuracy])
    for key, title in {
        "cafeboost_over_bare": "cafeboost / bare loop",
        "avalanche_over_cafeboost": "Avalanche / cafeboost",
    }.items():
        rows.append(
            [f"**{title}**", with_range(figures[key]["seconds"]), "", with_range(figures[key]["peak_memory_mb"]), ""]
        )
    return markdown(["iCaRL", "seconds", "start-up, seconds", "peak MB", "average accuracy"], rows)


TABLES = (engine, steps, peer)

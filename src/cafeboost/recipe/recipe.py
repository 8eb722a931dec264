"""Everything that decides what a learner learns, resolved from a preset and the user's own settings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Self

from cafeboost.core.errors import InputError, unknown
from cafeboost.core.settings import Flat, Settings, flatten, nest
from cafeboost.data import lazy
from cafeboost.data.framing import Framing
from cafeboost.encoders.taps import Tap
from cafeboost.migrations.recipes import completed
from cafeboost.readouts.closed_form import ClosedForm
from cafeboost.readouts.readout import Readout
from cafeboost.recipe import presets, registry
from cafeboost.recipe.general import General
from cafeboost.recipe.method import AddOnTraits, BaseTraits, Method, Task

# Sections that belong to a run and not to its recipe.
RUN_SECTIONS = ("protocol", "compute")
_ALTERNATIVES = (
    ("memory_per_class", "memory_total"),
    ("protocol.order", "protocol.class_order"),
    ("protocol.steps", "protocol.increment", "protocol.sizes"),
    ("protocol.base", "protocol.sizes"),
)

Stack = tuple[type[Method], ...]


class Recipe:
    """A stack of methods with all its settings, such as `Recipe("lucir+cafeboost", preset="cpu", seed=1)`.

    Sections are dictionaries: `lucir={"margin": 0.4}`. `epochs` sets those of the base phase and the increments.
    `backbone` is a name, or a torch module that returns a vector or a feature map for each image.
    The preset is by default `photos` for a pretrained backbone or a closed-form method, and otherwise `demo`.
    `run` chooses as the command line does: `photos` for a pretrained backbone, `laptop` for CIFAR, or else `demo`.
    A setting that is unknown or has no effect raises `InputError`, and so does a stack that makes no sense.
    """

    preset: str
    preset_was_named = True
    choices: Flat | None  # the settings that the user named; None if that is not known
    general: General
    methods: tuple[Method, ...]
    readout_options: dict[str, Settings]
    _awaiting_data: tuple[Stack, Flat] | None = None  # what was asked for, if the data may still decide the preset

    def __init__(self, /, method: str | None = None, *, preset: str | None = None, **settings: Any) -> None:
        self._resolve(*_spelled_out(flatten(settings) | {"method": method}), preset)

    @classmethod
    def of_a_run(cls, settings: Flat, data: str) -> "Recipe":
        """Make a recipe for the data of this name or path, which decides the preset unless the settings name one."""
        return cls.__new__(cls)._resolve(*_spelled_out(settings), settings.get("preset"), known={"data": data})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], choices: Flat | None = None) -> "Recipe":
        """Reverse `to_json`, without reading a preset or running a method's file."""
        values, recipe = completed(flatten(stored)), cls.__new__(cls)
        recipe._build(values.pop("preset"), registry.parse_stack(values.pop("method"), files=False), values)
        recipe.choices = choices
        return recipe

    def changed(self, settings: Flat, facts: Flat | None = None) -> "Recipe":
        """Keep what the user chose, add these settings, and let the preset decide the rest anew."""
        earlier, backbone = self.choices, {"backbone": self.general.backbone}
        if earlier is None:  # it was read from JSON, where a choice is whatever differs from the preset
            usual = Recipe(self.method, preset=self.preset, backbone=self.general.backbone).settings()
            earlier = {key: value for key, value in flatten(self.to_json()).items() if usual.get(key) != value}
        stack, given = _spelled_out({"method": self.method} | settings)
        preset = settings.get("preset", self.preset)
        return Recipe.__new__(Recipe)._resolve(stack, given, preset, backbone | earlier, facts)

    def for_data(self, data: str) -> "Recipe":
        """Return the recipe that `of_a_run` would have made, now that the data is known."""
        if not self._awaiting_data:
            return self
        return Recipe.__new__(Recipe)._resolve(*self._awaiting_data, None, known={"data": data})

    def for_network(self, is_wide_transformer: bool) -> "Recipe":
        """Return the recipe that the preset gives now that the network itself is known, and not only its name."""
        if not is_wide_transformer or self.choices is None:
            return self
        return self.changed({}, {"wide_transformer": True})

    def to_json(self) -> dict[str, Any]:
        """Return every setting that has an effect."""
        return nest({key: value for key, value in self.settings().items() if key not in self._ignored})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        return f"Recipe({self.method!r}, preset={self.preset!r}, ...)"

    @property
    def method(self) -> str:
        return "+".join(method.name for method in self.methods)

    @property
    def default_preset_note(self) -> str:
        source = presets.for_transformers(self.preset) if self.base.for_transformers else self.preset
        return f"no preset was named, so {self.method} on {self.general.backbone} takes the settings of {source!r}"

    @property
    def base(self) -> BaseTraits:
        assert isinstance(self.methods[0], BaseTraits)
        return self.methods[0]

    @property
    def pretrained(self) -> bool:
        return registry.is_pretrained(self.general.backbone)

    @property
    def held_out(self) -> float:
        return 0.0 if "held_out" in self._ignored else self.general.held_out

    @property
    def readouts(self) -> tuple[str, ...]:
        wanted = dict.fromkeys(self.general.readouts)
        return tuple(name for name in wanted if self._share(1) != 0 or not registry.READOUTS[name].needs_exemplars)

    @property
    def headline(self) -> str:
        """The read-out that an add-on acts on alone, or the one that the base is published with, or the first."""
        choices = [*self._needed_readouts().values(), self.base.headline, self.readouts[0]]
        return next(name for name in choices if name in self.readouts)

    @property
    def taps(self) -> list[Tap]:
        """What the encoder of a frozen model must give."""
        readouts: list[Any] = [self.readout(name) for name in self.closed_form]
        return list(dict.fromkeys([Tap(), *(tap for each in readouts for tap in each.learning_taps)]))

    def tasks(self, class_counts: Sequence[int]) -> Iterator[Task]:
        """Yield one task for each phase, from the number of classes that it adds."""
        old = 0
        for index, new in enumerate(class_counts):
            share = self._share(old + new)
            if share == 0 and self._share(1):
                raise InputError(
                    f"memory_total={self.general.memory_total} is less than one for each of {old + new} classes"
                )
            yield Task(
                index, old, new, share, self.general.memory_total if share else None, tuple(class_counts[:index])
            )
            old += new

    def trains(self, phase: int) -> bool:
        """Tell whether a phase needs the training wing, or only an encoder and closed-form read-outs."""
        starts_untrained = self.general.base_phase.epochs or not self.pretrained
        return not (self._plain and self.closed_form == self.readouts) or bool(starts_untrained and not phase)

    @property
    def closed_form(self) -> tuple[str, ...]:
        """The names of its closed-form read-outs."""
        return tuple(name for name in self.readouts if issubclass(registry.READOUTS[name], ClosedForm))

    def readout(self, name: str, solution: Mapping[str, Any] | None = None) -> Readout:
        readout = registry.READOUTS[name](self.readout_options[name], solution)
        if isinstance(readout, ClosedForm):
            readout.seed = self.general.seed
        return readout

    def framed(self, pixels: lazy.Pixels, framing: Framing) -> lazy.Pixels:
        """Resize files. Arrays of another shape are taken for a mistake, unless the recipe sets a size."""
        resizes = self.pretrained or self.general.image_size or isinstance(pixels, lazy.LazyImages)
        if not resizes and tuple(pixels.shape[1:]) != framing.shape:
            raise InputError(f"the model takes images of shape {framing.shape}, not {tuple(pixels.shape[1:])}")
        return lazy.framed(pixels, framing)

    def settings(self) -> Flat:
        """Return every setting by its dotted key, also those that have no effect."""
        values = {"method": self.method, "preset": self.preset} | self.general.dotted()
        for method in self.methods:
            values |= method.dotted(f"{method.name}.")
        for name, options in self.readout_options.items():
            values |= options.dotted(f"{name}.")
        return values

    def without_readouts(self, names: Collection[str]) -> "Recipe":
        readouts = {"readouts": [name for name in self.readouts if name not in names]}
        return Recipe.from_json(self.to_json() | readouts, self.choices and self.choices | readouts)

    def check_images(self, shape: Sequence[int]) -> None:
        """Refuse images (height, width, channels) that these settings do not fit."""
        height, width, channels = shape
        for name, values in (("mean", self.general.mean), ("std", self.general.std)):
            if values and len(values) != channels and not self.pretrained:
                raise InputError(
                    f"{name} has {len(values)} values, but the images have {channels} channel(s); "
                    "set mean=none and std=none to measure them"
                )
        if (crop := self.general.augment.crop) and crop > min(height, width):
            raise InputError(f"augment.crop={crop} does not fit images of {height} x {width} pixels")

    @property
    def _plain(self) -> bool:
        """True for a built-in closed-form method alone, whose plans are known without asking for them."""
        return self.base.frozen and self.method in registry.BUILT_IN

    def _needed_readouts(self) -> dict[str, str]:
        return {
            each.name: each.only_readout for each in self.methods if isinstance(each, AddOnTraits) and each.only_readout
        }

    def _share(self, classes: int) -> int | None:
        if self.base.keeps != "exemplars":
            return None if self.base.keeps == "everything" else 0
        total = self.general.memory_total
        return self.general.memory_per_class or 0 if total is None else total // classes

    def _resolve(
        self, stack: Stack, given: Flat, preset: str | None, earlier: Flat | None = None, known: Flat | None = None
    ) -> Self:
        """Lay the settings over the preset's. Only those `given` now must have an effect, and not `earlier` ones."""
        named, given = set(given), overlay(earlier or {}, given)
        facts = _backbone_facts(given.get("backbone")) | (known or {})
        if preset is None:
            self.preset_was_named, preset = False, _default_preset(stack, facts)
            self._awaiting_data = None if "data" in facts else (stack, dict(given))
        stack = stack or registry.parse_stack(presets.preset_values(preset)["method"])
        facts["frozen"] = _is_frozen(stack)
        facts["for_transformers"] = _is_for_transformers(stack)
        source = presets.for_transformers(preset) if facts["for_transformers"] else preset
        defaults = presets.preset_values(source, [each.name for each in stack], _budget(given, stack[0]) | facts)
        if given.get("increments.epochs", "") == given.get("base_phase.epochs"):  # as `epochs` sets them
            defaults["cafeboost.module.epochs"] = given["base_phase.epochs"]
            if facts["frozen"]:
                del given["increments.epochs"]
        if facts["frozen"]:
            defaults["readouts"] = [stack[0].headline]  # type: ignore[attr-defined]
        if extra := defaults.pop("add_on", None):
            stack = registry.with_add_on(stack, extra)
        _check_names(given, stack)
        valid = _keys(stack)
        self._build(preset, stack, overlay({key: defaults[key] for key in defaults if key in valid}, given))
        for key, reason in self._ignored.items():
            if key in given and key in named:
                raise InputError(f"{key} would have no effect: {reason}")
        if self.base.keeps == "nothing" and (given.get("memory_per_class") or given.get("memory_total")):
            hint = "" if self.base.frozen else "; replay is the same method with a memory"
            raise InputError(f"{self.base.name} keeps no exemplars{hint}")
        settings = self.settings()
        self.choices = {key: settings.get(key, value) for key, value in given.items()}
        return self

    def _build(self, preset: str, stack: Sequence[type[Method]], values: Flat) -> None:
        self.preset, values = preset, dict(values)
        if getattr(stack[0], "keeps", None) == "nothing":
            values = values | {"memory_per_class": 0, "memory_total": None}
        of_readouts = {key: values.pop(key) for key in list(values) if key.split(".")[0] in registry.READOUTS}
        names = [method.name for method in stack]
        self.general = General.parse({key: value for key, value in values.items() if key.split(".")[0] not in names})
        self.methods = tuple(method.parse(values, f"{method.name}.") for method in stack)
        self._check_readouts()
        self.readout_options = {
            name: registry.READOUTS[name].Options.parse(of_readouts, f"{name}.") for name in self.readouts
        }
        for key, reason in self.base.refuses.items():
            if self._uses(key):
                raise InputError(f"{self.base.name} cannot take {key}: {reason}")
        for add_on in self.methods[1:] if self.base.frozen else ():
            if not (isinstance(add_on, AddOnTraits) and add_on.acts_in_base_phase() and self.general.base_phase.epochs):
                raise InputError(f"{add_on.name} changes training that {self.base.name} does not do")
        for method_name, name in self._needed_readouts().items():
            if name not in self.readouts:
                raise InputError(f"{method_name} changes only the {name!r} read-out, which `readouts` leaves out")
        self._ignored = self._without_effect()  # this plans two phases, so it refuses a senseless stack

    def _uses(self, key: str) -> bool:
        """Tell whether an add-on is in the stack, or a setting differs from its default."""
        methods, path = {each.name: each for each in self.methods}, key.split(".")
        owner: Settings | None = self.general if path[0] in General.model_fields else methods.get(path.pop(0))
        if owner is None or not path:
            return owner is not None
        value, default = getattr(owner, path[0]), type(owner).model_fields[path[0]].default
        return reduce(getattr, path[1:], value) != reduce(getattr, path[1:], default)

    def _check_readouts(self) -> None:
        for name in self.general.readouts:
            if name not in registry.READOUTS:
                raise unknown("read-out", name, registry.READOUTS)
            if issubclass(registry.READOUTS[name], ClosedForm) and not self.base.frozen and self._share(1) == 0:
                raise InputError(f"the {name!r} read-out needs exemplars when the net changes, and there are none")
            if name == "cnn" and self.base.frozen:
                raise InputError(f"the 'cnn' read-out needs a trained head, and {self.base.name} trains none")
        if not self.readouts:
            raise InputError("the only read-out asked for needs exemplars, and there are none")

    def _without_effect(self) -> dict[str, str]:
        task = Task(1, 2, 2, self._share(1), sizes=(2,))
        reasons = self.general.inactive()
        if not task.exemplars:
            reasons["herding"] = "no exemplars are chosen"
        if task.exemplars is None:
            reasons |= dict.fromkeys(["memory_per_class", "memory_total"], f"{self.base.name} keeps every image")
        if self._plain and not self.general.base_phase.epochs:
            reasons["label_smoothing"] = "the base phase does not train with cross-entropy"
        if self.pretrained:
            reasons |= dict.fromkeys(["mean", "std"], "a pretrained backbone brings its own")
        if self.trains(0):
            reasons["encoder"] = "a network that trains stays in torch"
        if self.base.frozen:
            reasons["increments"] = f"{self.base.name} trains nothing after the base phase"
            reasons["head_first"] = f"{self.base.name} does not use the head"
        if self.base.frozen and not self.general.base_phase.epochs:
            of_training = [
                "backbone_rate",
                "freeze_statistics",
                "augment.pad",
                "augment.brightness",
                "augment.alternate",
            ]
            reasons |= dict.fromkeys(
                of_training + ["augment.flip"] * ("ame" not in self.readouts), "nothing is trained"
            )
        if self.closed_form == self.readouts:
            reasons["held_out"] = "a closed-form read-out calibrates on its own sample"
        for name in registry.READOUTS:
            if name not in self.readouts:
                reasons[name] = f"`readouts` leaves {name} out"
            else:
                reasons |= {f"{name}.{key}": why for key, why in self.readout_options[name].inactive().items()}
        for method in self.methods:
            reasons |= method.moot_settings(self, task)
            reasons |= {f"{method.name}.{name}": reason for name, reason in method.inactive().items()}
        paths = [f"{key}." for key in _keys([type(method) for method in self.methods])]
        starts = {f"{name}.": reason for name, reason in reasons.items()}
        return {path[:-1]: reason for start, reason in starts.items() for path in paths if path.startswith(start)}


def expand_shorthand(values: Flat) -> Flat:
    """Expand `epochs` into both schedules' epochs. One that is named beside it wins."""
    if "epochs" not in values:
        return values
    rest = {key: value for key, value in values.items() if key != "epochs"}
    return dict.fromkeys(["base_phase.epochs", "increments.epochs"], values["epochs"]) | rest


def overlay(lower: Flat, upper: Flat) -> Flat:
    """Merge settings so that `upper` wins, also over a setting below that is an alternative to one of its own."""
    for group in _ALTERNATIVES:
        if any(upper.get(key) is not None for key in group):
            lower = {key: value for key, value in lower.items() if key not in group}
    return expand_shorthand(lower) | expand_shorthand(upper)


def _spelled_out(settings: Flat) -> tuple[Stack, Flat]:
    """Return the stack, which is empty if none is named, and the settings that decide its values."""
    method = settings.get("method") or ""
    stack = registry.parse_stack(method) if method else ()
    given = expand_shorthand({key: value for key, value in settings.items() if key not in ("method", "preset")})
    for key, value in registry.implied_settings(method).items():
        if given.setdefault(key, value) != value:
            raise InputError(f"{method} stands for {key}={value}, so it cannot be {given[key]!r}")
    if hasattr(given.get("backbone"), "state_dict"):
        given["backbone"] = registry.register_module(given["backbone"])
    return stack, given


def _default_preset(stack: Stack, facts: Flat) -> str:
    """Choose a preset. In a run, a closed-form method gets no pretrained backbone unless one is named."""
    if "data" in facts and not facts.get("pretrained"):
        return presets.FOR_CIFAR if "cifar" in Path(facts["data"]).name.lower() else presets.DEFAULT
    preset = presets.FOR_PHOTOS if facts.get("pretrained", _is_frozen(stack)) else presets.DEFAULT
    return presets.for_transformers(preset) if _is_for_transformers(stack) else preset


def _is_frozen(stack: Stack) -> bool:
    return bool(stack) and getattr(stack[0], "frozen", False)


def _is_for_transformers(stack: Stack) -> bool:
    return bool(stack) and getattr(stack[0], "for_transformers", False)


def _backbone_facts(name: Any) -> Flat:
    """Check a backbone's name, and return what preset rules ask about it. A stored one is not checked."""
    if not isinstance(name, str):
        return {}
    locates = name.startswith(("timm:", "hf:", "~", ".")) or "/" in name or "\\" in name or Path(name).is_dir()
    if registry.is_pretrained(name) and not locates:
        raise unknown("backbone", name, [*registry.BACKBONES, "timm:NAME", "hf:NAME"])
    return {"pretrained": registry.is_pretrained(name)}


def _budget(given: Flat, base: type[Method]) -> Flat:
    """Set memory_per_class to 0 however the exemplars come to be none, since preset rules ask for that."""
    if getattr(base, "keeps", None) == "nothing":
        return given | {"memory_per_class": 0}
    if "memory_per_class" in given or given.get("memory_total") is not None:
        return given | {"memory_per_class": given.get("memory_per_class") or given.get("memory_total") or 0}
    return given


def _keys(stack: Sequence[type[Method]]) -> list[str]:
    sections = [*((each.name, each) for each in stack), *((name, r.Options) for name, r in registry.READOUTS.items())]
    return [*General.dotted_keys(), *(key for name, section in sections for key in section.dotted_keys(f"{name}."))]


def _check_names(given: Flat, stack: Sequence[type[Method]]) -> None:
    names, valid = [method.name for method in stack], _keys(stack)
    for name in names:
        taken = (*General.model_fields, *RUN_SECTIONS, *registry.READOUTS, "method", "preset", "epochs")
        if name in taken and name not in registry.BUILT_IN:
            raise InputError(f"a method cannot be named {name!r}, which is a setting")
    for key in given:
        if key in valid:
            continue
        section = key.split(".")[0]
        if section not in (*names, *registry.READOUTS) and section in registry.method_names():
            raise InputError(f"{key} would have no effect: the method is {'+'.join(names)}, without {section}")
        raise unknown("setting", key, [*valid, "epochs"])

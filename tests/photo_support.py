"""Folders of made-up photos, and pretrained backbones small enough to make on the spot."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import torch
from PIL import Image
from support import toy_images

from cafeboost import cli


def write_photos(folder, classes, per_class=6, seed=0):
    """`classes` maps names to patterns. A class's photos are the same whatever it is written with."""
    for name, pattern in classes.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate(toy_images([pattern], per_class, side=36, seed=1000 * seed + pattern).pixels):
            Image.fromarray(pixels.numpy()).resize((48, 40)).save(folder / name / f"{seed}-{index}.png")
    return folder


def save_transformer(folder, kind="vit"):
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 32}
    vision, square = sizes | {"image_size": 32, "patch_size": 8}, {"height": 32, "width": 32}
    if kind == "vit":
        model, processor = hf.ViTForImageClassification(hf.ViTConfig(**vision)), hf.ViTImageProcessor(size=square)
    elif kind == "dinov2":
        model = hf.Dinov2Model(hf.Dinov2Config(**vision))
        processor = hf.BitImageProcessor(size={"shortest_edge": 36}, crop_size=square)
    elif kind == "siglip":
        model = hf.SiglipModel(hf.SiglipConfig(text_config=sizes | {"vocab_size": 8}, vision_config=vision))
        processor = hf.SiglipImageProcessor(size=square)
    else:
        config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32], depths=[1, 1, 1], layer_type="basic")
        model, processor = hf.ResNetModel(config), hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_timm(folder, architecture="test_resnet", arguments=None, **preprocessing):
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    stated = {"input_size": [3, 32, 32], "crop_pct": 0.9, **preprocessing}
    # Untrained residual branches that start at zero would get no gradient.
    options = {"zero_init_last": False} if "resnet" in architecture else {}
    model = timm.create_model(architecture, pretrained_cfg_overlay=stated, **options, **arguments or {})
    save_file(model.state_dict(), folder / "model.safetensors")
    kept = {key: value for key, value in model.pretrained_cfg.items() if key not in ("hf_hub_id", "url")}
    config = {"architecture": architecture, "pretrained_cfg": kept} | ({"model_args": arguments} if arguments else {})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def invoke(*arguments):
    """The command line, in this process: a new one would spend seconds on imports."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with patch.object(sys, "argv", ["cafeboost", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            cli.main()
        except SystemExit as end:
            status = end.code or 0
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def succeed(*arguments):
    done = invoke(*arguments)
    assert done.status == 0, done.err
    return done


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

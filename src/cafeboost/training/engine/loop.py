"""This is the one training loop, which every method shares."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cafeboost.training.augment import draw_views
from cafeboost.training.engine.distributed import average_other_gradients
from cafeboost.training.engine.divergence import check_losses, check_weights
from cafeboost.training.engine.feed import DrawnFeed, FeatureFeed, Feed, ImageFeed, passes_per_image
from cafeboost.training.engine.graphs import Replayed
from cafeboost.training.engine.optimizer import Optimizer
from cafeboost.training.engine.workspace import Workspace
from cafeboost.training.seeding import seeded
from cafeboost.training.stage import Loss

# Reading a loss makes the host wait for the device, so losses are stored there and read this seldom.
_STEPS_PER_CHECK = 200


def train(work: Workspace, optimizer: Optimizer, first_epoch: int = 0) -> Iterator[tuple[int, dict[str, float]]]:
    """Train the workspace's stage. After each epoch, yield how many are finished and the mean of each loss."""
    stage, schedule, device = work.stage, work.stage.schedule, work.runtime.device
    drawn = DrawnFeed(work) if stage.draw else None
    rows = drawn.rows if drawn else stage_rows(work)
    sizes = batch_sizes(len(rows), schedule.batch_size)
    compiled = work.runtime.compiles(schedule.epochs * len(sizes))
    feed = drawn or (FeatureFeed(work) if stage.on_cached_features else ImageFeed(work, compiled))
    update = _build_update(work, optimizer, feed)
    history = torch.zeros(len(sizes), len(stage.losses), device=device)
    cost = passes_per_image(stage, work.task.index > 0)
    first_views = draw_views(len(work.labels), work.stream("views"))
    work.progress.skipped(cost * len(rows) * first_epoch)

    for epoch in range(first_epoch, schedule.epochs):
        generator = work.stream(f"{stage.name} {epoch}")
        shuffled = rows[torch.randperm(len(rows), generator=generator).to(device)]
        work.epoch_views.copy_(work.augment.alternated(draw_views(len(work.labels), generator), first_views, epoch))
        with seeded(work.seed, work.task.index, stage.name, epoch):
            with torch.no_grad():
                for action in stage.before_epoch:
                    action(work)
                batches = feed.epoch(shuffled.split(sizes))
            work.net.train()
            work.net.backbone.train(not stage.freeze_statistics)
            for name in stage.evaluating:
                work.net.get_submodule(name).eval()
            for step, batch in enumerate(batches):
                optimizer.set_rate(schedule.rate(epoch, step, len(sizes)))
                history[step] = update(batch)
                work.progress.worked(cost * len(batch))
                if (step + 1) % _STEPS_PER_CHECK == 0:
                    check_losses(work, history, epoch)
        work.follow_leader()
        check_losses(work, history, epoch)
        check_weights(work, optimizer, epoch)
        yield epoch + 1, dict(zip(stage.losses, history.mean(0).tolist(), strict=True))


def _build_update(work: Workspace, optimizer: Optimizer, feed: Feed) -> Callable[[Tensor], Tensor]:
    """Return the function that trains on one batch of rows and returns its losses."""
    stage, runtime = work.stage, work.runtime
    losses = tuple(stage.losses.values())

    def update(rows: Tensor) -> Tensor:
        step = feed.step(rows)
        values = torch.stack([loss(step) for loss in losses]) if losses else step.out.logits.new_zeros(0)
        if values.requires_grad:  # with every rate at 0, a stage only watches, or moves BatchNorm's statistics
            values.sum().backward()
        average_other_gradients(optimizer.parameters, runtime.group)
        optimizer.step()
        with torch.no_grad():
            for watcher in stage.watch:
                watcher(step)
        optimizer.drop_gradients()
        return values.detach()

    static = all(getattr(part, "static", False) for part in (feed, *losses, *stage.watch)) and runtime.group.size == 1
    return Replayed(update) if runtime.cuda and runtime.compute.graphs and static else update


def gradients(work: Workspace, loss: Loss, rows: Tensor, batch_size: int) -> Iterator[dict[str, Tensor]]:
    """Yield a loss's gradient for each batch of these rows, by the name of every parameter that it depends on."""
    feed, parameters = ImageFeed(work, compiled=False, together=False), dict(work.net.named_parameters())
    for batch in rows[torch.randperm(len(rows)).to(rows.device)].split(batch_size) if len(rows) else ():
        work.net.eval().requires_grad_(True)  # the stage's optimiser, which is made later, freezes what it must
        with torch.enable_grad():
            found = torch.autograd.grad(loss(feed.again(batch)), list(parameters.values()), allow_unused=True)
        reached = {name: each for name, each in zip(parameters, found, strict=True) if each is not None}
        work.runtime.group.average(reached.values())
        work.progress.worked(3 * len(batch))
        yield reached


def stage_rows(work: Workspace) -> Tensor:
    choose = work.stage.rows
    return choose(work) if choose else torch.arange(len(work.labels), device=work.runtime.device)


def batch_sizes(count: int, size: int) -> list[int]:
    """Cut a count into batches. A lone last image joins the batch before it, for BatchNorm's sake."""
    full, rest = divmod(count, size)
    if rest == 1 and full:
        return [size] * (full - 1) + [size + 1]
    return [size] * full + [rest] * (rest > 0)

"""The base methods against their authors' code. Each case's `source` is in its file under golden/."""

import pytest
import torch
from golden_support import Case, act, net_with, output, phase, planned, step, total

from cafeboost.training import update
from cafeboost.training.networks.backbone import BackboneOutput
from cafeboost.training.stage import Task


def test_less_forget_weight():
    case = Case("lucir", "less_forget_weight")
    plans = [planned("lucir", old, new, lucir={"less_forget": base})[0] for base, old, new in case.inputs["settings"]]
    case.check(weights=[plan["main"].terms["feature"].weight for plan in plans])


def test_cosine_classifier():
    case = Case("lucir", "cosine_classifier")
    net = net_with("lucir", [case.old_weights, case.new_weights], case.sigma)
    case.check(logits=net.finish(BackboneOutput(case.features)).logits)


def test_less_forget():
    case = Case("lucir", "less_forget")
    plan, task = planned("lucir", case.n_old, case.n_new)
    loss = plan["main"].terms["feature"](step(task, output(case.features), output(case.teacher_features)))
    case.check_loss(loss, features=case.features)


@pytest.mark.parametrize("name", ["margin_ranking", "margin_ranking_no_old"])
def test_margin_ranking(name):
    case = Case("lucir", name)
    plan, task = planned("lucir", case.n_old, 3)
    loss = plan["main"].terms["margin"](step(task, output(similarities=case.cosines), labels=case.labels))
    case.check_loss(loss, **({"cosines": case.cosines} if "grad_cosines" in case.expected else {}))


def test_lucir_total_loss():
    case = Case("lucir", "total_loss")
    net = net_with("lucir", [case.old_weights, case.new_weights], case.sigma)
    plan, task = planned("lucir", 4, 3)
    batch = step(task, net.finish(BackboneOutput(case.features)), output(case.teacher_features), case.labels)
    cross_entropy, less_forget, margin_ranking = (loss(batch) for loss in plan["main"].losses.values())
    case.check(cross_entropy=cross_entropy, less_forget=less_forget, margin_ranking=margin_ranking)
    wrt = {"features": case.features, "new_weights": net.head.weights[1], "sigma": net.head.scale}
    case.check_loss(total(plan["main"], batch), **wrt)


def test_imprint():
    case = Case("lucir", "imprint")
    net = net_with("lucir", [case.old_weights, torch.ones(1, 5)])
    plan, task = planned("lucir", 4, 1)
    features = torch.cat([case.class_features, torch.ones(2, 5)])  # with two exemplars, which must not count
    act(plan["main"].setup, phase(task, torch.tensor([4] * 6 + [0, 1]), features, net))
    case.check(weight=net.head.weights[1][0])


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("herding_plain", "repeat"),
        ("herding_with_repeats", "repeat"),
        ("herding_without_replacement", "mask"),
        ("herding_all", "repeat"),
    ],
)
def test_herding(name, variant):
    case = Case("herding", name)
    plan, task = planned("lucir", 0, 1, exemplars=case.count, herding=variant)
    pool = phase(task, torch.zeros(len(case.features), dtype=torch.int64), case.features)
    act(plan["remember"].setup, pool)
    assert pool.kept.tolist() == case.expected["order"]


@pytest.mark.parametrize(("of_all", "key"), [(False, "knme_mean"), (True, "ame_mean")])
def test_class_means(of_all, key):
    case = Case("herding", "class_means")
    pool = phase(Task(0, 0, 1, 5), torch.zeros(8, dtype=torch.int64), case.features, kept=case.exemplar_rows)
    pool.views = lambda rows: [case.features[rows], case.second_view_features[rows]]
    case.check(**{key: update._means(pool, of_all)[0]})


def logit_step(case, task):
    return step(task, output(logits=case.logits), output(logits=case.teacher_logits), getattr(case, "labels", None))


def test_kd():
    case = Case("classic", "kd_soft_ce")
    plan, task = planned("lwf", 4, 3, lwf={"weight": 1})
    case.check_loss(plan["main"].terms["logit"](logit_step(case, task)), logits=case.logits)


@pytest.mark.parametrize(
    ("name", "method", "settings"),
    [
        ("lwf_total", "lwf", {"exemplars": 0}),
        ("icarl_softmax", "icarl", {}),
        ("icarl_sigmoid", "icarl", {"icarl": {"form": "sigmoid", "outputs": 7}}),
        ("bic_wa_training_loss", "bic", {}),
        ("bic_wa_training_loss", "wa", {}),
    ],
)
def test_logit_methods(name, method, settings):
    case = Case("classic", name)
    plan, task = planned(method, 4, 3, **settings)
    case.check_loss(total(plan["main"], logit_step(case, task)), logits=case.logits)
    if "distill" in case.expected:
        case.check(distill=plan["main"].terms["logit"](logit_step(case, task)))


def test_icarl_sigmoid_in_the_base_phase():
    case = Case("classic", "icarl_sigmoid")
    plan, task = planned("icarl", 0, 7, icarl={"form": "sigmoid", "outputs": 7})
    case.check(loss_first_phase=total(plan["main"], step(task, output(logits=case.logits), labels=case.labels)))


def test_bic_correction():
    case = Case("classic", "bic_stage2")
    net = net_with("bic", list(torch.eye(7).split([case.n_old, 3])))
    for bias in net.head.biases:
        bias.data.zero_()
    layer = net.calibrators["bic"]
    layer.alpha.data.fill_(case.alpha)
    layer.beta.data.fill_(case.beta)
    plan, task = planned("bic", case.n_old, 3)
    out = net.finish(BackboneOutput(case.logits), calibrators=plan["correct bias"].calibrators)
    case.check(corrected_logits=out.logits)
    loss = total(plan["correct bias"], step(task, out, labels=case.labels, net=net))
    case.check_loss(loss, alpha=layer.alpha, beta=layer.beta)


def test_weight_aligning():
    case = Case("classic", "wa_align")
    net = net_with("wa", list(case.weight.split([2, case.n_old - 2, 3])))
    plan, task = planned("wa", case.n_old, 3)
    act(plan["align"].setup, phase(task, torch.zeros(0), None, net))
    case.check(aligned_weight=torch.cat(list(net.head.weights)), gamma=net.head.weights[2][0, 0] / case.weight[4, 0])


@pytest.mark.parametrize(("settings", "of_biases"), [({"fast_biases": True}, 30), ({}, 1)])
def test_was_head_rate_can_leave_the_biases_out(settings, of_biases):
    main = planned("wa", 4, 2, wa={"head_rate": 30.0, **settings})[0]["main"]
    assert [main.rate_of(name) for name in ("head.weights.1", "head.biases.1", "backbone")] == [30, of_biases, 1]


def test_pod_weight():
    case = Case("podnet", "pod_weight")
    for setting, role in (("spatial", "spatial"), ("flat", "feature")):
        plans = [planned("podnet", old, new, podnet={setting: base})[0] for base, old, new in case.inputs["settings"]]
        case.check(weights=[plan["main"].terms[role].weight for plan in plans])


def test_pod_spatial():
    case = Case("podnet", "pod_spatial")
    plan, task = planned("podnet", 3, 1, podnet={"spatial": 0.5})  # times sqrt(4 / 1)
    loss = plan["main"].terms["spatial"](step(task, output(maps=case.student_maps), output(maps=case.teacher_maps)))
    case.check(loss=loss)
    gradients = torch.autograd.grad(loss, case.student_maps)
    for gradient, expected in zip(gradients, case.expected["grad_student_maps"], strict=True):
        torch.testing.assert_close(gradient, torch.tensor(expected, dtype=torch.float64), atol=1e-9, rtol=0)


def test_pod_spatial_has_a_finite_gradient_where_student_and_teacher_agree():
    maps = Case("podnet", "pod_spatial").student_maps
    plan, task = planned("podnet", 3, 1)
    plan["main"].terms["spatial"](
        step(task, output(maps=maps), output(maps=[each.detach() for each in maps]))
    ).backward()
    assert not any(each.grad.any() for each in maps)


def test_pod_flat():
    case = Case("podnet", "pod_flat")
    plan, task = planned("podnet", 3, 1, podnet={"flat": 0.5})
    loss = plan["main"].terms["feature"](step(task, output(case.features), output(case.teacher_features)))
    case.check_loss(loss, features=case.features)


@pytest.mark.parametrize("name", ["lsc", "lsc_kappa3"])
def test_local_similarity_classifier(name):
    case = Case("podnet", name)
    net = net_with("podnet", [case.proxies], podnet={"proxies": 3, "radius": case.kappa})
    case.check(scores=net.finish(BackboneOutput(case.features)).similarities)


@pytest.mark.parametrize("name", ["nca", "nca_margin_zero"])
def test_nca(name):
    case = Case("podnet", name)
    eta = torch.tensor(case.eta, dtype=torch.float64, requires_grad=True)
    plan, task = planned("podnet", 0, 3)
    loss = total(plan["main"], step(task, output(logits=eta * case.scores), labels=case.labels))
    case.check_loss(loss, scores=case.scores, eta=eta)


def test_classifier_and_nca_chained():
    case = Case("podnet", "lsc_nca")
    net = net_with("podnet", [case.proxies], case.eta, podnet={"proxies": 3})
    plan, task = planned("podnet", 0, 3)
    loss = total(plan["main"], step(task, net.finish(BackboneOutput(case.features)), labels=case.labels))
    case.check_loss(loss, features=case.features, proxies=net.head.weights[0], eta=net.head.scale)

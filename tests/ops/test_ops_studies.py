"""The real payload on real torch, real torch-tensorrt files and a real PrivateUse1 device."""

import pytest

from envdoctor.errors import UsageError
from envdoctor.render.lines import plain
from envdoctor.render.ops import ops_lines


def placed(report, placement):
    return [op.name for op in report.ops if op.placement == placement]


def placements(report):
    return [segment.placement for segment in report.segments]


def text(report):
    return plain(ops_lines(report, 200))


def test_a_sequentials_ops_belong_to_the_lines_that_made_its_layers(study, source_of):
    report = study("mnist", "cpu")
    sites = {op.name: op.sites[0] for op in report.ops}
    assert "nn.Conv2d" in source_of(sites["aten::conv2d"])
    assert ("nn.Linear" in source_of(sites["aten::linear"]), sites["aten::linear"].module) == (True, "6")
    assert (placements(report), report.exit_code(gated=True)) == (["device"], 0)


def test_a_graph_break_is_no_fallback(study, source_of):
    report = study("data_dependent", "cpu", None)
    assert [source_of(event.site) for event in report.compiled.graph_breaks] == ["if x.sum() > 0:"]
    assert (report.compiled.graphs, report.compiled.lowering_failures, report.exit_code(gated=True)) == (2, (), 0)


def test_a_failure_to_lower_is_no_graph_break_and_does_not_pass_the_gate(study):
    report = study("register_compilers", "cpu", "refusing")
    assert [event.reason for event in report.compiled.lowering_failures] == ["NotImplementedError: cannot lower this"]
    assert (report.compiled.graph_breaks, report.exit_code(gated=False), report.exit_code(gated=True)) == ((), 0, 3)


def test_a_wrong_result_is_beyond_the_tolerance(study):
    assert "BEYOND the tolerance" in text(study("register_compilers", "cpu", "inexact"))
    assert "within the tolerance" in text(study("register_compilers", "cpu", "inexact", tolerance=0.02))


def test_nested_outputs_nan_and_writes_into_inputs_are_compared(study):
    outputs = study("awkward", "cpu", "eager").compiled.run.outputs
    assert [(output.name, output.dtype, list(output.shape), output.difference) for output in outputs] == [
        ("output['nested'][0]", "float32", [4, 8], 0),
        ("output['nested'][1][0]", "float32", [4, 8], 0),
        ("output['count']", "int64", [], 0),
    ]
    assert "NaN" in outputs[1].note


def test_a_random_model_is_not_compared(study):
    assert "the model is random" in study("random", "cpu", "eager").compiled.run.not_compared


@pytest.mark.parametrize(
    ("model", "op"),
    [("forces", "tanh_backward"), ("exported", "median"), ("conditional", "sin"), ("whole_graph_inside", "tanh")],
)
def test_unusual_models_are_seen_to_their_end(study, model, op):
    report = study(model, "cpu")
    assert (report.problems, f"aten::{op}" in placed(report, "device")) == ((), True)


def test_a_missing_cpu_kernel_is_unsupported(study):
    report = study("no_kernel_for_dtype", "cpu")
    assert (placed(report, "unsupported"), report.exit_code(gated=True)) == (["aten::sum"], 1)


@pytest.mark.parametrize("model", ["mnist", "transformer", "median", "branches"])
def test_the_kernel_table_raises_no_false_alarm(study, model):
    report = study(model, "cuda")
    assert (report.basis, placements(report), report.eager) == ("inspected", ["device"], None)


def test_an_op_with_only_a_cpu_kernel_is_unsupported_on_cuda(study):
    report = study("custom_op", "cuda")
    assert (placed(report, "unsupported"), report.exit_code(gated=True)) == (["example::cpu_only"], 1)


def test_without_the_backends_package_the_gate_fails_closed(study):
    report = study("median", "xla")
    assert "aten::median" in placed(report, "unknown")
    assert "torch_xla is not installed" in text(report)
    assert (report.exit_code(gated=False), report.exit_code(gated=True)) == (0, 3)


def test_an_op_with_no_converter_makes_three_segments(study, source_of):
    report = study("three_segments", "tensorrt")
    assert placements(report) == ["device", "fallback", "device"]
    assert (report.ops[0].name, source_of(report.ops[0].sites[0])) == ("aten::lgamma", "x = torch.lgamma(x)")


def test_decompositions_and_validators_let_a_convnet_through(study):
    report = study("mnist", "tensorrt")
    assert placements(report) == ["device"]
    assert "aten::_log_softmax" not in placed(report, "device")
    assert "* conditional" in text(report)


def test_a_validator_can_refuse(study):
    [op] = [op for op in study("refused_arguments", "tensorrt").ops if op.placement == "fallback"]
    assert (op.name, "validator refuses" in op.note) == ("aten::max", True)


def test_independent_branches_share_segments_and_constants_are_folded(study):
    report = study("branches", "tensorrt")
    assert (placements(report), report.calls("fallback")) == (["device", "fallback", "device"], 2)


def test_a_model_that_cannot_be_exported_is_unknown(study, source_of):
    report = study("data_dependent", "tensorrt")
    assert [source_of(event.site) for event in report.compiled.lowering_failures] == ["if x.sum() > 0:"]
    assert (placements(report), report.exit_code(gated=True)) == (["unknown"], 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("absent", "no function named absent; it defines .*mnist"),
        ("returns_only_a_module", r"must return \(module, example_inputs\), but it returned ReLU"),
        ("returns_a_bare_input", "the second is Tensor, not a tuple"),
        ("raises", r"KeyError: 'weights' \(at .*example_models.py:\d+: return {}"),
        ("exits", "SystemExit"),
        ("wrong_shape", r"fails on its example inputs.*cannot be multiplied.*return x @ x"),
    ],
)
def test_a_bad_model_is_named_with_its_line(study, function, message):
    with pytest.raises(UsageError, match=message):
        study(function, "cpu")


def test_an_unknown_compiler_is_bad_usage(study):
    with pytest.raises(UsageError, match=r"no backend named indutcor; it has .*inductor"):
        study("median", "cpu", "indutcor")


def test_native_neuron_gives_its_list_of_fallbacks(study, source_of):
    report = study("on_test_device", "neuron")
    assert (report.problems, placements(report)) == ((), ["device", "fallback", "device"]), text(report)
    assert (report.ops[0].name, source_of(report.ops[0].sites[0])) == ("aten::median", "middle = linear(x).median()")
    assert (report.eager.device, report.eager.outputs[0].within_tolerance) == ("neuron", True)


def test_what_the_reference_run_cached_does_not_reach_the_device(study):
    report = study("caching_on_test_device", "neuron")
    assert (report.problems, report.eager.outputs[0].within_tolerance) == ((), True)


def test_on_a_device_an_unsupported_op_does_not_hide_those_after_it(study):
    report = study("refused_by_test_device", "neuron")
    assert (placed(report, "unsupported"), placements(report)) == (
        ["aten::lgamma"],
        ["device", "unsupported", "device"],
    )

from pathlib import Path

import pytest

from abtest import InputError
from abtest.spec.file import ExperimentFile

TEXT = """\
runtime:
  engine: vllm
  version: 0.30
  flags: {kv-cache-dtype: fp8, block-size: 256}
  env: {DEBUG: 1}
encoding: deepseek-v4
sampling: {temperature: 0.6}
arms:
  a: {artifact: owner/one}
  0731:
    artifact: {source: owner/one, quantize: fp8}
    runtime: {flags: {block-size: null, max-num-seqs: 8}}
    encoding: {thinking: false}
workload:
  - requests: r.jsonl
load: [{concurrency: 1, trials: 200}, 64]
margin: 0.01
"""


def read(text):
    Path("exp.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ExperimentFile(Path("exp.yaml")).experiment


def test_an_arms_overrides_merge_deeply():
    experiment = read(TEXT)
    arm = experiment.arms["0731"]
    assert arm.runtime.flags == {"kv-cache-dtype": "fp8", "max-num-seqs": 8}
    assert (arm.runtime.version, arm.runtime.env) == ("0.30", {"DEBUG": "1"})
    assert (arm.encoding.name, arm.encoding.thinking) == ("deepseek-v4", False)
    assert experiment.arms["a"].encoding.thinking
    assert (experiment.name, experiment.vary) == ("exp", ["artifact"])
    assert [(load.label, load.trials) for load in experiment.load] == [("1", 200), ("64", None)]


def test_another_engine_does_not_inherit_the_version():
    assert read(TEXT.replace("runtime: {flags", "runtime: {engine: sglang, flags")).arms["0731"].runtime.version is None


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        "---\n\n" + TEXT.replace("\n", "  \n\n"),
        TEXT.replace("0.01", "1e-2"),
        TEXT.replace("0.01", '"0.01"'),
        TEXT.replace("vllm", "vLLM").replace("quantize: fp8", "quantize: FP8").replace("false", "No"),
        TEXT.replace("{kv-cache-dtype", "{--kv_cache_dtype"),
        TEXT.replace("{temperature: 0.6}", "{<<: {temperature: 0.6}}"),
        TEXT.replace("\n  - requests: r.jsonl", " {requests: r.jsonl}"),
    ],
    ids=range(9),
)
def test_a_file_as_people_type_it_reads_like_a_clean_one(text):
    assert read(text) == read(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("temperature", "temprature", 'exp.yaml:7: sampling.temprature: unknown key\n  Did you mean "temperature"?'),
        ("{thinking", "{thinkin", "exp.yaml:13: arms.0731.encoding.thinkin: unknown key"),
        ("margin: 0.01", "margin: 0.01\nmargin: 0.02", 'exp.yaml:18: duplicate key "margin", first on line 17'),
        ("margin: 0.01", "margin: 2", "exp.yaml:17: margin: should be less than 1"),
        ("margin: 0.01", "trials: true", "exp.yaml:17: trials: expected a number"),
        ("margin: 0.01", "vary: [sampling.temp]", 'Did you mean "sampling.temperature"?'),
        ("{artifact: owner/one}", "{}", "exp.yaml:9: arms.a.artifact: is required"),
        ("  a: {", '  "\\ud800": {', "exp.yaml:9: an escape stands for"),
        ("  a: {", "  a:\u00a0{", "exp.yaml:9: a non-breaking or wide space"),
        ("  a: {", '  "\\UFFFFFFFF": {', "out of range"),
        ("  a: {", "  ../a: {", "exp.yaml:9: arms.../a: a name has at most 64"),
        ("concurrency: 1,", "concurrency: 1, soak: long,", "exp.yaml:16: load.0.soak: expected a number of trials"),
        ("  engine", "\tengine", "exp.yaml:2: not valid YAML"),
        ("margin: 0.01", "endpoint: http://me:hunter2@host/v1", "exp.yaml:17: endpoint: a URL is stored"),
        ("margin: 0.01", "x: " + "[" * 5000, "nested over 32 deep"),
        ("margin: 0.01", "x: &x [*x]", "aliases expand"),
        (TEXT, "", "exp.yaml: not an experiment"),
    ],
    ids=range(17),
)
def test_an_error_names_the_line_and_the_cause(old, new, message):
    with pytest.raises(InputError) as caught:
        read(TEXT.replace(old, new))
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_refuses_an_alias_bomb():
    bomb = "l0: &l0 [x]\n" + "".join(f"l{n}: &l{n} [{f'*l{n - 1},' * 9}]\n" for n in range(1, 20))
    with pytest.raises(InputError, match="aliases expand to over 100,000 values"):
        read(bomb)


def test_refuses_text_that_is_not_utf8():
    with pytest.raises(InputError, match="not UTF-8"):
        read(TEXT.encode("utf-16"))


def test_refuses_flags_that_an_endpoint_would_never_get():
    Path("exp.yaml").write_text(TEXT.replace("owner/one}", "owner/one, endpoint: 'http://h', runtime: {env: {A: 1}}}"))
    with pytest.raises(InputError, match='"a" is an endpoint, so its own runtime'):
        ExperimentFile(Path("exp.yaml"))

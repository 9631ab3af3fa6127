"""No value of the job's environment reaches anything that the gate writes."""

import json
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import make_acf, make_config, make_results_csv, run_git
from tests.support.scripted import simulate_process
from validator.redact import mask_output, redact_secrets
from validator.system import secret_sources

KEY = "-----BEGIN KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmUA\nAAAEC9kq2mZx81Lq\n-----END KEY-----"
URL = "https://ci:p%40ss-w0rd@index.example.invalid/simple"


def mask_with_environment(text, **environment):
    with simulate_process(Path(), environment):
        return mask_output(text)


@pytest.mark.real_processes
def test_a_failing_command_that_prints_its_environment_leaks_nothing(runner, fake_github, project):
    names = "HF_TOKEN SSH_PRIVATE_KEY DB_PASSWD NPM_AUTH GCP_CREDENTIALS COLOUR".split()
    project.variables |= {name: f"s3cr3t-{index}" for index, name in enumerate(names)}
    project.variables |= {"INDEX": "https://ci:s3cr3t@example.invalid", "PEM": "s3cr3t-a\ns3cr3t-b"}
    prints = "print({k: v for k, v in env.items() if 's3cr3t' in v}); sys.exit(env['PEM'])"
    setup = "true https://ci:s3cr3t@example.invalid"
    fake_github.commit({"tuning/results.csv": make_results_csv(make_acf("loud", check=prints))})
    job = runner.run(setup=setup)
    assert job.status == 1 and "'COLOUR': '$COLOUR'" in fake_github.comments[0]["body"]
    written = [path.read_text() for path in (job.workspace / ".acf-gate").iterdir()]
    for text in (
        job.log,
        job.summary,
        fake_github.comments[0]["body"],
        json.dumps(fake_github.posted),
        *written,
    ):
        assert "s3cr3t" not in text


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (KEY, "$ONE"),
        (repr(KEY), "'$ONE'"),
        (KEY.replace("\n", "\r\n  "), "\r\n  ".join(["$ONE"] * 4)),
        ("assert 'b3BlbnNzaC1rZX...AAAABG5vbmUA' == ''", "assert '$ONE...$ONE' == ''"),
        (f"GET {URL}/torch", "GET $TWO/torch"),
        ("login p@ss-w0rd refused", "login $TWO refused"),
        ("https://me:unknown@host/x", "https://me:***@host/x"),
        ("pin 4711", "pin $SIM_PIN"),
    ],
)
def test_a_value_is_masked_in_whatever_form_it_is_printed(printed, expected):
    assert mask_with_environment(printed, ONE=KEY, TWO=URL, SIM_PIN="4711") == expected


def test_failure_output_stays_useful():
    environment = {"CI": "true", "JOBS": "1", "BRANCH": "main", "MODE": "release", "CUDA": "13.3.1"}
    environment |= {"HOME": "/home/runner", "GITHUB_REPOSITORY": "team/kernels", "ONE": KEY}
    text = "/home/runner/team/kernels/main.cu(1): true in release 13.3.1 at 0x7ffd12345678"
    assert mask_with_environment(text, **environment) == text


def test_the_gates_own_text_keeps_values_that_are_no_credentials():
    text = make_config(
        setup="pip install -i https://ci:$PASSWORD@host/x", candidates="tuning/r.csv"
    )
    with simulate_process(Path(), {"RESULTS": "tuning/r.csv", "DB_PASSWD": "hunter2hunter2"}):
        assert redact_secrets(f"{text} hunter2hunter2") == f"{text} ***"


@given(
    st.from_regex(r"X[A-Z_]{0,6}", fullmatch=True),
    st.lists(st.text(string.ascii_lowercase + "0189'\"\\/+é.*", min_size=8), min_size=1),
    st.sampled_from([str, repr, json.dumps]),
)
def test_no_line_of_any_value_survives(name, lines, encode):
    expected = mask_with_environment(
        "|".join(map(encode, ["\n".join(lines), *lines])), **{name: "\n".join(lines)}
    )
    assert set(expected) <= set(f"${name}|'\"")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("HF_TOKEN=correct-horse python b.py", "HF_TOKEN=*** python b.py"),
        ("DB_PASSWORD='two words' ./b", "DB_PASSWORD='***' ./b"),
        ("./b --api-key 0a1b2c3d4e --size 4096", "./b --api-key *** --size 4096"),
        ("./b --env=API_KEY=0a1b2c3d4e", "./b --env=API_KEY=***"),
        ("curl -H 'Authorization: Bearer a1b2c3d4e5'", "curl -H 'Authorization: Bearer ***'"),
        ("curl -sf -u ci:correct-horse $URL", "curl -sf -u ci:*** $URL"),
        (f"./b hf_{'Example0' * 4}", "./b ***"),
    ],
)
def test_secret_in_a_command_is_redacted(command, expected):
    assert redact_secrets(command) == expected


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=$HF_TOKEN ./b --num-tokens 1048576000 --tokenizer meta/llama-3",
        "./b --token-file /run/secrets/token --max-token=123456789 key=bandwidth",
        "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEEEEviT0_",
        "M1024xN4096xK4096xB128 sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x128x64",
        f"/tmp/arms/{'0123456789abcdef' * 4}.acf BatchedPagedAttentionKernel2D",
    ],
)
def test_text_without_secrets_is_unchanged(text):
    assert mask_with_environment(text) == text


@pytest.mark.parametrize("key", ["q7ZrT2mXw9LbK4vNc8YhP3sD", "0123456789abcdef" * 2 + "01234567"])
def test_key_of_unknown_origin_is_masked_in_output(key):
    assert mask_with_environment(f"401 for {key}.") == "401 for ***."


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("project/.env", "export DATABASE='plain-value' # comment\r\n"),
        ("project/deploy/prod.env", "\ufeffDATABASE=plain-value"),
        ("project/deploy/eu/prod/.env", "DATABASE=plain-value"),
        (".env", "DATABASE=plain-value"),
        ("project/secrets.toml", 'database = "plain-value"\n'),
        ("project/api_key.txt", "plain-value\n"),
        ("home/.netrc", "machine example.invalid login ci password plain-value\n"),
    ],
)
def test_value_from_a_secret_file_is_masked(tmp_path, name, content):
    root = tmp_path / "project"
    root.mkdir()
    run_git(root, "init")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(content)
    with simulate_process(root, {"HOME": str(tmp_path / "home")}):
        assert "plain-value" in mask_output("sent plain-value")
        secret_sources.register_secret_files(root)
        assert "plain-value" not in mask_output("sent plain-value")


def test_secret_that_the_runner_substituted_is_masked_under_any_name():
    workflow_text = "benchmark: python benchmark.py ${{ secrets.LICENCE }}"
    command = "python benchmark.py plain-value"
    with simulate_process(Path(), {}):
        secret_sources.register_substituted_secrets([command], workflow_text)
        assert redact_secrets(command) == "python benchmark.py ***"

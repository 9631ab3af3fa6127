"""A command fails if any part of it fails, and only then."""

import logging
import os

import pytest

from validator.system import process


@pytest.mark.parametrize(
    "command",
    [
        "false\ntrue",
        "false; true",
        "false | cat",
        "false | grep -c x | cat",
        "(false; true); true",
        "false && true\ntrue",
        "false && true &>/dev/null\ntrue",
        "false && { echo a; }\ntrue",
        "false && for x in 1; do echo $(echo a; echo b); done; true",
        "(false && true\ntrue)\ntrue",
        "case a in a) false && true;; esac; true",
        "false && true\necho $((1 + 1)) | awk '{ print }'",
        "cat <<'END'\nit's\nEND\nfalse && cat <<-END\n\ta\n\tEND\ntrue",
        "f() { false && true; true; }; f",
        "true &&  # comment\n false && true  # it's last\r\ntrue",
        "for x in 1 2; do test $x = 2 || false; done",
        "for x in false true; do $x && true; done",
        "echo $(false)",
        "echo `false`",
        "export X=$(false; true); true",
        "cat <(false); sleep 0.1",
        "false & wait",
        "false & while [ -e /proc/$! ]; do :; done",
        "false & while [ -e /proc/$! ]; do :; done; exit 0",
        "trap 'echo done' EXIT; false & while [ -e /proc/$! ]; do :; done",
        "false & sleep 0.1; true & wait",
        "(seq 100000; exit 3) | head -1",
        "echo a | grep -q b; true",
    ],
)
def test_a_failure_in_any_part_fails_the_command(tmp_path, command):
    assert not process.run_command(command, tmp_path).ok


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("seq 1000000 | head -1", "1"),
        ("seq 1000000 | grep -q 1 && echo found", "found"),
        ("yes | head -1", "y"),
        ("false || echo handled", "handled"),
        ("x=$(false) || echo handled", "handled"),
        ("echo $(false || echo handled)", "handled"),
        ('if [ "$(false)" ]; then echo a; else echo b; fi', "b"),
        ("if false && true; then echo a; fi; echo b", "b"),
        ('test -z "$(echo ok | grep FAIL)"; echo b', "b"),
        ("[ -f absent ] && rm absent\necho b", "b"),
        ("which absent-program && echo a\necho b", "b"),
        ("set +e; false; echo $?", "1"),
        ("set +e; (false); echo $?", "1"),
        ("(false) || echo handled", "handled"),
        ("echo 'a && b; c' && echo d # && e", "a && b; c\nd"),
        ("cat <<END\na && b\nEND", "a && b"),
        ("true && \\\n echo a 2>&1\r\necho b", "a\nb"),
        ("true && for x in 1 2; do echo $x; done", "1\n2"),
        ("true && if false; then echo a; else echo b; fi", "b"),
        ("true && if true\nthen echo a; fi", "a"),
        ("true && { echo a; echo b; }", "a\nb"),
        ("true && [[ ( a && b ) ]] && echo ${x:-a;b} done\necho c", "a;b done\nc"),
        ("echo b$(ls absent 2>/dev/null && echo a)", "b"),
        ("while false && true; do echo a; done; echo b", "b"),
        ("false & wait $! || echo a; wait", "a"),
        ("{ false && true; } || echo a", "a"),
        ("f() { false && true; }; if f; then echo a; else echo b; fi", "b"),
        ("f() { [ -f absent ] && rm absent; echo b; }; f", "b"),
        ("(( 0 )) && echo a; for ((i = 0; i < 2 && 1; i++)); do echo $i; done", "0\n1"),
        ("set +e; false && true; echo $?", "1"),
        ("true && cat <<END | cat\na && b\nEND\necho $((1 << 2))", "a && b\n4"),
        ("true && case a in a) true && echo a;; esac; true && f() { echo b; }; f", "a\nb"),
        ("set -u; true a; echo $_", "a"),
        ("sleep 9 & kill $!; wait; echo b", "b"),
        ("sleep 9 & kill -9 $!; sleep 0.1; echo b", "b"),
        ("sleep 9 & echo b", "b"),
        ("[[ ab =~ a(b) ]]; echo ${BASH_REMATCH[1]}", "b"),
        ("diff <(echo a) <(echo a | grep -v b); wc -l < <(grep b <<<a); sleep 0.1", "0"),
        ("sh -c 'sleep 0.1; false' & wait -n || echo a", "a"),
        ("true & sleep 0.1; cat <(echo a); sleep 0.1", "a"),
        ("head -1 <(seq 1000000); sleep 0.1", "1"),
        ("echo a > f; seq 2 | while read x; do grep a f; done", "a\na"),
    ],
)
def test_a_handled_failure_does_not_fail_the_command(tmp_path, command, expected):
    result = process.run_command(command, tmp_path)
    assert (result.status, result.text.strip()) == (0, expected), result.stderr


@pytest.mark.parametrize(
    ("command", "expected_count"),
    [
        ("sleep 8 & true", 1),
        ("sleep 0 & true; wait", 0),
        ("sleep 8 & trap 'kill $!' EXIT", 0),
        ("true && echo 'a & b' &>/dev/null 2>&1 |& cat", 0),
    ],
)
def test_a_job_that_nothing_waits_for_causes_one_warning(tmp_path, caplog, command, expected_count):
    assert all(process.run_command(command, tmp_path).ok for _ in range(2))
    warnings = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert [record.args for record in warnings] == [(command,)] * expected_count


def test_the_debug_log_has_only_changed_variables(tmp_path, caplog):
    token = "ghs_" + "a1" * 18
    with caplog.at_level(logging.DEBUG, logger="validator"):
        process.run_command(
            "exit 7", tmp_path, environment={**os.environ, "NEW": "1", "KEY": token}
        )
    assert all(value in caplog.text for value in ("exit 7", str(tmp_path), "NEW=1", "KEY=***"))
    assert "PATH=" not in caplog.text and caplog.records[-1].args[1] == 7

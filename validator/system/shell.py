"""Run a command string as a workflow's `shell: bash` step does, and discard no failure."""

import logging
import re
from dataclasses import dataclass, field
from functools import cache

from validator.redact import mask_output

# Errexit alone misses a command substitution in an argument, and a background job. grep's status 1
# is an answer there, not a failure, 141 is SIGPIPE, and 143 is a job that the script has killed.
# A job that is never waited for counts if it has ended, unless the script signals its jobs itself.
# Under pipefail, a reader that exits early would fail its writer at random, or end a check before
# its result, so `head` and `grep` drain their pipe. One line keeps the user's line numbers.
_PRELUDE = """
__on_error() {
  [[ $1 != "$$" && $- == *e* ]] || return 0;
  [[ $2 == 141 || $2 =~ ^(0[[:space:]])*1$ && $3 =~ ^([ep]?grep|return) ]] || kill -USR1 $$;
};
trap 'echo "A command failed in a subshell or a command substitution." >&2; exit 1' USR1;
trap '__on_error $BASHPID "${PIPESTATUS[*]}" "$BASH_COMMAND"' ERR;
trap '[[ ${!:-0} == "${__last:-0}" ]] || { __last=$!; __jobs+=" $!"; };
  [[ $BASH_COMMAND != @(?(p)kill*|wait*[%-]*) ]] || __manages_jobs=1' DEBUG;
__check_jobs() {
  local job;
  [[ $1 == 0 && $- == *e* && -z ${__manages_jobs-} ]] || exit $1;
  for job in ${__jobs-}; do
    [[ -e /proc/$job ]] || builtin wait $job || (( $? == 141 )) ||
      { echo "A background job failed." >&2; exit 1; };
  done;
};
trap '__check_jobs $?' EXIT;
wait() {
  local job status jobs=${__jobs-};
  for job; do __jobs=${__jobs/ $job/}; done;
  if (( $# )); then builtin wait "$@" || return; return; fi;
  __jobs=;
  for job in $jobs; do
    builtin wait "$job" || { status=$?; (( status == 143 )) || return $status; };
  done;
  builtin wait;
};
__drain_after() {
  local status=0 word;
  command "$@" || status=$?;
  for word in "${@:2}"; do [[ ! -e $word ]] || return $status; done;
  [[ $status -gt 1 || ! -p /dev/stdin ]] || command head -c 64M >/dev/null;
  return $status;
};
head() { __drain_after head "$@" || return; };
grep() { __drain_after grep "$@" || return; };
__return() { return $1; };
yes() { command yes "$@" || (( $? == 141 )); };
""".replace("\n", " ")
_BASH = ("bash", "--noprofile", "--norc", "-eE", "-o", "pipefail", "-O", "inherit_errexit", "-c")
# Quoted text, arithmetic, `[[ ]]` and `${ }` are parts of a word.
_TOKEN = re.compile(
    r"""\\\n|\#[^\n]*|&&|\|[|&]?|;;?&?|&(?!>)|\n
    |(?:\\.|\$'(?:[^'\\]|\\.)*'|'[^']*'|"(?:\$\([^()]*\)|[^"\\]|\\.)*+"|`[^`]*`|\$\{[^}]*\}
        |\(\((?:[^()]|\([^()]*\))*\)\)|\[\[\s.*?\s\]\]|[<>]&|&>|[^\s;&|()])+
    |[()]""",
    re.DOTALL | re.VERBOSE,
)
_HERE_DOCUMENT = re.compile(
    r"""((?<!<)<<-?[ \t]*['"\\]?([^\s'"<;|&()]++)[^\n]*\n)(.*?^\t*\2$)""", re.DOTALL | re.MULTILINE
)
_TEST = re.compile(r"(test|\[\[?|!|command -v|which|type|hash)\s|\(\(")
_BLOCK_ENDS = {"(": ")", "{": "}", "if": "fi", "case": "esac"}
_BLOCK_ENDS |= dict.fromkeys(("for", "select", "while", "until"), "done")

logger = logging.getLogger(__name__)


@dataclass
class _Block:
    """An open compound command, and the list that is being read in it."""

    end_token: str
    list_start: int | None = None
    operators: set[str] = field(default_factory=set)


@cache  # so that a command gets one warning
def build_shell_arguments(command: str) -> tuple[str, ...]:
    """Return the arguments that run `command` and exit nonzero if any part of it fails."""
    command = command.replace("\r\n", "\n")
    if not re.search(r"[;&|(`\n]", command.strip()):
        return (*_BASH, command)  # with no trap set, bash replaces itself with the program
    bodies = [match[3] for match in _HERE_DOCUMENT.finditer(command)]
    script = _HERE_DOCUMENT.sub("\\1#\0", command)
    # Not a failure, since the job may be a server that the command needs until its end.
    if "&" in _TOKEN.findall(script) and not re.search(r"\b(wait|p?kill)", script):
        logger.warning(
            "`%s` does not wait for its background job, which is killed at the end and then cannot "
            "fail the command. End with `wait` if the job's result matters, or else `kill` it.",
            mask_output(command),
        )
    command = re.sub("#\0", lambda _: bodies.pop(0), _enforce_and_lists(script))
    if re.search(r"\btrap\s", command):  # its own exit trap replaces the prelude's
        command += "\n\n__check_jobs $?"
    return (*_BASH, _PRELUDE + command)


def _enforce_and_lists(script: str) -> str:
    """Errexit ignores a failure of `a` in `a && b`. That is intended only where `a` is a test.

    So append `|| __return $?`, which fails wherever errexit applies and elsewhere changes nothing.
    """
    blocks, offsets = [_Block("")], []
    expects_command, list_end = True, 0
    for match in _TOKEN.finditer(script):
        token, block = match[0], blocks[-1]
        if token[0] == "#" or token == "\\\n" or (token == "\n" and expects_command):
            continue
        is_keyword = expects_command or token in "()"
        if token == block.end_token and is_keyword:
            blocks.pop()
            expects_command = script.endswith("(", 0, list_end)  # the body of `name()` follows
        elif token[0] in ";\n" or token in ("&", ")"):  # this `)` ends a pattern of `case`
            if (
                block.operators == {"&&"}
                and token != "&"
                and not _TEST.match(script, block.list_start or 0)
            ):
                offsets.append(list_end)
            blocks[-1], expects_command = _Block(block.end_token), True
        elif token in ("&&", "||", "|", "|&"):
            block.operators |= {token} - {"|", "|&"}
            expects_command = True
        elif not (is_keyword and token in ("then", "else", "elif", "do")):
            block.list_start = match.start() if block.list_start is None else block.list_start
            if expects_command := is_keyword and token in _BLOCK_ENDS:
                blocks.append(_Block(_BLOCK_ENDS[token]))
        list_end = match.end()
    for offset in reversed(offsets):
        script = f"{script[:offset]} || __return $?{script[offset:]}"
    return script

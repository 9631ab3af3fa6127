"""Choose the commands to fork from their first runs, and fall back to new processes on errors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from validator.forkserver.acf_gate_forkserver.preloaded import AUTO_MODULES
from validator.forkserver.client import ForkClient
from validator.forkserver.command import ForkError, PythonCommand, expand_command, preserve_hooks
from validator.forkserver.pool import ServerPool, ServerProcess
from validator.redact import mask_output
from validator.settings.fields import PRELOAD_AUTO, PRELOAD_NONE, Settings
from validator.site import sitecustomize
from validator.system.process import CommandResult, CommandRunner, describe_command

INDEPENDENT_PHASES = ("confirm", "ablate")  # their intervals assume independent rounds


class StartModeChangedError(Exception):
    """The benchmark is no longer forked. Earlier measurements are not comparable to later ones."""


@dataclass(frozen=True)
class _FirstRun:
    directory: Path
    environment: Mapping[str, str]
    modules: tuple[str, ...]  # to preload


@dataclass
class ForkServers:
    """Runs `benchmark` and `check`: as new processes until `start_servers`, then as forks."""

    settings: Settings
    directory: Path
    run_process: CommandRunner
    clients: dict[str, ForkClient] = field(default_factory=dict)  # by command
    modules: tuple[str, ...] = ()  # preloaded for the benchmark
    notes: list[str] = field(default_factory=list)
    _first_runs: dict[str, _FirstRun] | None = field(default_factory=dict)  # by command
    _pools: dict[ServerPool, list[str]] = field(default_factory=dict)  # with their commands

    def __call__(
        self, command: str, directory: Path, timeout: float, environment: Mapping[str, str]
    ) -> CommandResult:
        """Run `command`, forked if it has a server. Raise if the benchmark's fork is invalid."""
        if client := self.clients.get(command):
            # Before expansion: masking would miss a secret that quoting has changed.
            description = describe_command(command, directory, environment)
            try:
                expanded = expand_command(command, directory, environment)
                return client.run_command(expanded, timeout, description)
            except ForkError as error:
                self.disable_forking(command, str(error))
                if command == self.settings.benchmark:
                    raise StartModeChangedError from None
        modules, record_path = self.settings.preload, self.directory / "imports"
        if self._first_runs is None or modules == (PRELOAD_NONE,):
            command = preserve_hooks(command, environment)
            return self.run_process(command, directory, timeout, environment)
        self.directory.mkdir(exist_ok=True)
        record_path.write_text("")
        variables = sitecustomize.add_hook_to_environment(environment)
        variables[sitecustomize.IMPORTS_VARIABLE] = str(record_path)
        result = self.run_process(preserve_hooks(command, variables), directory, timeout, variables)
        if modules == (PRELOAD_AUTO,):
            imported = record_path.read_text().split()
            modules = tuple(name for name in AUTO_MODULES if name in imported)
        self._first_runs[command] = _FirstRun(directory, environment, modules)
        return result

    def start_servers(self, private_variables: Sequence[str]) -> None:
        """Start the first servers. `private_variables` name the per-arm directories."""
        first_runs, self._first_runs = self._first_runs or {}, None
        groups: dict[object, dict[str, PythonCommand]] = defaultdict(dict)
        for command, run in first_runs.items():
            try:
                if run.modules:
                    expanded = expand_command(command, run.directory, run.environment)
                    groups[expanded.server_key][command] = expanded
            except ForkError as error:
                self.disable_forking(command, str(error))
        for index, group in enumerate(groups.values()):
            names = dict.fromkeys(name for command in group for name in first_runs[command].modules)
            modules = sorted(names, key=lambda name: (*AUTO_MODULES, name).index(name))
            start = partial(ServerProcess, next(iter(group.values())), modules, private_variables)
            pool = ServerPool(start, self.directory / str(index), self.settings.timeout)
            self._pools[pool] = list(group)
            self.clients |= dict.fromkeys(group, pool.select_unused())
            if self.settings.benchmark in group:
                self.modules = first_runs[self.settings.benchmark].modules

    def begin_round(self, phase: str) -> None:
        """Select the servers that fork every arm of the next round, which belongs to `phase`."""
        for pool, commands in self._pools.items():
            if forked_commands := [command for command in commands if command in self.clients]:
                client = pool.select_unused() if phase in INDEPENDENT_PHASES else pool.select_used()
                self.clients |= dict.fromkeys(forked_commands, client)

    def disable_forking(self, command: str, reason: str) -> None:
        """Stop forking `command`, and add a note with `reason`."""
        self.clients.pop(command, None)
        setting_name = "check"
        if command == self.settings.benchmark:
            setting_name, self.modules = "benchmark", ()
        self.notes.append(f"`{setting_name}` is not forked: {mask_output(reason)}.")

    def copy_for_workers(self) -> ForkServers:
        """Return a picklable copy that uses this object's current servers without owning them."""
        return replace(self, clients=dict(self.clients), notes=[], _first_runs=None, _pools={})

    def close(self) -> None:
        """Stop all servers."""
        self.clients.clear()
        for pool in self._pools:
            pool.close()

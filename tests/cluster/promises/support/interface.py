"""What a program can rely on, as sets of one-line facts.

A later build keeps the promise if its facts include those of the release, so it is free to add.
"""

import json
import re

from cli.support.shell import NO_ENGINE

# With no engine and no kubeconfig, no command starts to serve.
OFFLINE = {"env": NO_ENGINE | {"KUBECONFIG": "/nonexistent"}}

# These differ between two runs, or are prose for a person, so only their type is promised.
FREE_VALUES = {
    *("pid", "version", "connections", "entries", "portmap"),
    *("time", "message", "detail", "help", "subject"),
}


def assert_kept(promised, found):
    __tracebackhide__ = True
    lost = sorted(promised - found)
    assert not lost, "\n".join(["this build lacks what the release had:", *lost])


def help_flag(shell):
    """The first releases show everything in `--help`."""
    return "--help-all" if shell.run("--help-all").code == 0 else "--help"


def commands(shell):
    section = (
        shell.succeed(help_flag(shell)).output.partition("\nCommands:\n")[2].partition("\n\n")[0]
    )
    return [name for name in re.findall(r"^  (\S+)", section, re.MULTILINE) if name != "help"]


def command_line(shell):
    """Each command, with its flags and arguments, and their variables and possible values."""
    facts, flag = set(), help_flag(shell)
    for words in [], *([name] for name in commands(shell)):
        command = " ".join(["kindlb", *words])
        facts.add(command)
        # An entry starts at most six columns in. The text that describes it is indented further.
        _, *entries = re.split(r"\n {2,6}(?=[-<\[])", shell.succeed(*words, flag).output)
        for entry in entries:
            facts |= {f"{command} {fact}" for fact in _entry_facts(entry)}
    return facts


def _entry_facts(entry):
    head = re.match(r"(?:(-\w), )?(--[\w-]+)?( <|\[=<)?", entry)
    short, name, text = head[1], head[2] or "ARGUMENT", " ".join(entry.split())
    yield name
    if short:
        yield f"{name} is also {short}"
    if head[3]:
        yield f"{name} takes a value"
    if head[3] != " <":
        yield f"{name} needs no value"
    for variable in re.findall(r"\[env: (\w+)=", text):
        yield f"{name} reads {variable}"
    # clap lists the values on one line, unless they have descriptions.
    listed = "".join(re.findall(r"\[possible values: ([^\]]+)\]", text)).replace(",", "").split()
    for value in listed + re.findall(r"^ +- ([\w-]+)(?::|$)", entry, re.MULTILINE):
        yield f"{name} accepts {value}"


def fields(path, value):
    """The leaves of a JSON value. The items of a list share one path, so their order is free."""
    if isinstance(value, dict):
        return set().union(*(fields(f"{path}.{key}", item) for key, item in value.items()))
    if isinstance(value, list):
        return {f"{path} is a list"}.union(*(fields(f"{path}[]", item) for item in value))
    if path.rpartition(".")[2] in FREE_VALUES:
        return {f"{path} is of type {type(value).__name__}"}
    return {f"{path} = {json.dumps(value)}"}


def metrics(monitor):
    """Each metric's type, and each series with its labels."""
    status, text = monitor.get("/metrics")
    assert status == 200, text
    facts = set(re.findall(r"^# (TYPE .+)$", text, re.MULTILINE))
    for name, labels in re.findall(r"^(\w+)(?:\{(.*)\})? ", text, re.MULTILINE):
        facts.add(f"metric {name}")
        facts |= {f"metric {name} has {label}" for label in re.findall(r'\w+="[^"]*"', labels)}
    return facts


def written_on(service):
    """What kindlb has put on a Service."""
    found = service.get()
    condition = {key: service.condition()[key] for key in ("status", "reason")}
    annotations = {
        # The engine chooses the ports of portmaps.
        key: re.sub(r"(?<=127\.0\.0\.1:)\d+", "PORT", value)
        for key, value in found["metadata"]["annotations"].items()
    }
    written = {
        "annotations": annotations,
        "finalizers": found["metadata"]["finalizers"],
        "loadBalancer": found["status"]["loadBalancer"],
        "condition": condition,
    }
    return fields(service.name, written)

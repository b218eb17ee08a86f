"""Saves an exported program, and keeps the entries of the archive that a compiler reads."""

import io
import json
import re
import zipfile
from typing import Any

import torch
from torch.export import ExportedProgram

PROGRAM = "models/model.json"
DROPPED = (".data/", "data/sample_inputs/")
DIRECTORY_IN_TRACE = re.compile(r'File "[^"]*?/(?:site-packages/|(?=[^/"]*"))')


def without_directories(stack_trace: str) -> str:
    """Keeps a package's path below site-packages, and of any other file its name."""
    return DIRECTORY_IN_TRACE.sub('File "', stack_trace)


def entries(program: ExportedProgram, *, keep_traces: bool) -> dict[str, Any]:
    """The archive's text entries, its binary entries in hexadecimal, and the ops it calls."""
    program.example_inputs = None
    saved = io.BytesIO()
    torch.export.save(program, saved)
    with zipfile.ZipFile(saved) as archive:
        files = {name.split("/", 1)[1]: archive.read(name) for name in sorted(archive.namelist())}
    ops: set[str] = set()

    def strip(item: dict[str, Any]) -> dict[str, Any]:
        if isinstance(item.get("target"), str) and "metadata" in item:
            ops.add(item["target"])
            trace = item["metadata"].get("stack_trace") if keep_traces else None
            item["metadata"] = {"stack_trace": without_directories(trace)} if trace else {}
        if "module_call_graph" in item:
            # Guards name the inputs by their places in the call's containers.
            if program._guards_code:
                item |= {"module_call_graph": item["module_call_graph"][:1], "metadata": {}}
            else:
                item |= {"module_call_graph": [], "metadata": {}, "treespec_namedtuple_fields": {}}
        return item

    graph = json.loads(files[PROGRAM], object_hook=strip)
    files[PROGRAM] = json.dumps(graph, separators=(",", ":")).encode()
    text, binary = {}, {}
    for name, data in files.items():
        if name.endswith(".json") or "/" not in name:
            text[name] = data.decode()
        elif not name.startswith(DROPPED):
            binary[name] = data.hex()
    return {"text": text, "binary": binary, "ops": sorted(ops)}

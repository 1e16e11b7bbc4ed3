"""Holds the race checker of pypto_pro to a search of every schedule, on small random programs."""

import itertools
import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from compare_accuracy import frontends
from compare_accuracy.ir.arguments import Passed

CORES = ("cube", 0, 1)
PIPES = ("S", "V", "MTE2", "MTE3")
BLOCK, MOST = 8, 24


class Op(NamedTuple):
    """`what` is a kind of access or of signal, and `about` its place or its channel."""

    core: object
    pipe: str
    what: str
    about: object


def random_ops(rng):
    """Two tiles of core 0 overlap, and all cores share two cells of a tensor."""
    ops = []
    while len(ops) < 9:
        core, roll = rng.choice((0, 0, 0, 0, 1, "cube")), rng.random()
        source, target = rng.sample(PIPES, 2)
        if roll < 0.45 and core == 0:
            pipe, what = rng.choice([("V", "write"), ("MTE2", "write"), ("MTE3", "read")])
            ops.append(Op(core, pipe, what, rng.choice([(0, 1), (1, 2), (2,)])))
        elif roll < 0.55:
            ops.append(Op(core, "S", rng.choice(("read", "write")), (rng.choice("ab"),)))
        elif roll < 0.75 and core == 0:
            flag = source, target, rng.randrange(2)
            pair = [Op(core, source, "set", flag), Op(core, target, "wait", flag)]
            ops += rng.choice([pair, pair, pair, pair, pair[::-1], pair[:1]])
        elif roll < 0.85 and core == 0 and ops and ops[-1].what in ("read", "write"):
            last = ops.pop()
            ops += [
                last._replace(what="lock", about=0),
                last,
                last._replace(what="unlock", about=0),
            ]
        elif roll < 0.9:
            ops.append(Op(core, "S", "barrier", None))
        elif roll < 0.95:
            sets, waits = rng.choice([(["cube"], [0, 1]), ([0, 1], ["cube"]), ([0], ["cube"])])
            ops += [Op(sender, "S", "send", 0) for sender in sets]
            ops += [Op(receiver, "S", "receive", 0) for receiver in waits]
    return ops


def every_schedule(ops):
    """Gives the pairs of ops that can run at once and conflict, and whether all can end."""

    def others(core):
        return (0, 1) if core == "cube" else ("cube",)

    def can_run(at, done):
        op, mine = ops[at], [n for n in range(at) if ops[n].core == ops[at].core]
        before = [n for n in mine if ops[n].pipe in (op.pipe, "S") or op.what == "barrier"]
        ran = Counter((ops[n].core, ops[n].what, ops[n].about) for n in done)
        turn = sum(ops[n][2:] == op[2:] for n in mine)
        needs = {
            "wait": [(op.core, "set", op.about, turn + 1)],
            "lock": [(op.core, "unlock", op.about, turn)],
            "receive": [(other, "send", op.about, turn + 1) for other in others(op.core)],
        }
        is_signalled = all(ran[need[:3]] >= need[3] for need in needs.get(op.what, ()))
        return at not in done and done.issuperset(before) and is_signalled

    races, seen, states = set(), set(), [frozenset()]
    for done in states:
        ready = [at for at in range(len(ops)) if can_run(at, done)]
        accesses = (at for at in ready if ops[at].what in ("read", "write"))
        for a, b in itertools.combinations(accesses, 2):
            if "write" in (ops[a].what, ops[b].what) and set(ops[a].about) & set(ops[b].about):
                races.add(frozenset((a, b)))
        states += (new := {done | {at} for at in ready} - seen)
        seen |= new
    return races, frozenset(range(len(ops))) in seen


def call(name, line, *arguments, type=None, **options):
    place = {"line": ["kernel.py", line], "callers": []}
    return {"op": name, "arguments": arguments, "options": options, "type": type or {}, **place}


def statement(at, op):
    """Each write has values of its own."""
    name, tile, offsets = f"system.{op.what}", f"tile{op.about}", ["tuple", at, 0]
    match op.what, op.pipe:
        case "write", "S":
            return call("block.setval", at, "cells", "ab".index(*op.about), at + 1.0)
        case "read", "S":
            return call("block.getval", at, "cells", "ab".index(*op.about))
        case "write", "V":
            return call("block.expands", at, tile, -1.0 - at)
        case "write", _:
            return call("block.load", at, tile, "rows", offsets)
        case "read", _:
            return call("block.store", at, "out", tile, offsets)
        case "set" | "wait", _:
            name = "system.sync_src" if op.what == "set" else "system.sync_dst"
            return call(
                name, at, **dict(zip(("set_pipe", "wait_pipe", "event_id"), op.about, strict=True))
            )
        case "lock" | "unlock", _:
            return call(f"system.mutex_{op.what}", at, pipe=op.pipe, mutex_id=op.about)
        case "barrier", _:
            return call("system.bar_all", at)
    name = f"system.{'set' if op.what == 'send' else 'wait'}_cross_core"
    return call(name, at, pipe=op.pipe, event_id=op.about, sync_mode="INTRA_BLOCK")


def simulated(ops):
    bodies = {
        c: [["do", statement(at, op)] for at, op in enumerate(ops) if op.core == c] for c in CORES
    }
    for blocks in (0, 1), (1, 2), (2,):
        shape = {"shape": [1, BLOCK * len(blocks)], "address": 4 * BLOCK * blocks[0]}
        made = call("block.make_tile", 0, 0, type={"dtype": "fp32", "space": "Vec", **shape})
        bodies[0].insert(0, ["assign", f"tile{blocks}", made])
    vector = [["if", call("get_subblock_idx", 0), bodies[1], bodies[0], []]]
    shape = [MOST, 2 * BLOCK]
    names = "cells", "rows", "out"
    parameters = [{"name": n, "kind": "tensor", "dtype": "fp32", "shape": shape} for n in names]
    sides = {"cube": bodies["cube"], "vector": vector}
    arguments = [{"place": place, "shape": shape} for place in range(len(names))]
    program = {
        "language": "pypto_pro",
        "sides": {kind: {"parameters": parameters, "body": body} for kind, body in sides.items()},
        "functions": {},
        "call": {"place": ["kernel.py", 0], "blocks": 1, "arguments": arguments},
    }
    values = 100 + np.arange(np.prod(shape), dtype="f4").reshape(shape)
    return frontends.simulator(program).run([Passed(values.view("u4"), n, 0) for n in names])


@pytest.mark.parametrize("seed", range(4))
def test_races_and_deadlocks_are_those_of_a_search_of_every_schedule(seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(150):
        ops = random_ops(rng)
        (races, can_end), faults = every_schedule(ops), simulated(ops).faults
        sides = (fault["sides"] for fault in faults if fault["kind"] == "race")
        found = {frozenset(side["place"].number for side in pair) for pair in sides}
        assert found <= races, ops
        assert bool(found) == bool(races), ops
        assert any(fault["kind"] == "deadlock" for fault in faults) != can_end, ops
        seen[bool(races), can_end] += 1
    assert min(seen[True, True], seen[False, True], seen[True, False] + seen[False, False]) >= 5

"""The ways in which a notebook's class can change. In each cell, «old|new» marks the edit.

Run as a program, this prints the hash of each cell before its edit.
"""

import json
import re
import sys
import types
from contextlib import contextmanager
from pathlib import Path

from explorer.custom.code.loading import locate

IMPORTS = """
import abc, argparse, collections, contextlib, dataclasses, decimal, enum, functools, math, os
import pathlib, random, re, sys, types, typing
import numpy as np, polars as pl, torch
from torch import nn
"""


def method(body, before="", members="", bases=""):
    """A cell whose `Net().run()` has this body."""
    members, body = members.replace("\n", "\n    "), body.replace("\n", "\n        ")
    return f"{before}\nclass Net({bases}):\n    {members}\n    def run(self):\n        {body}\n"


def value(expression, before=""):
    """A cell whose class uses a global with this value."""
    return method("return VALUE", f"{before}\nVALUE = {expression}")


def helper(definition, call="f(1)"):
    return method(f"return {call}", definition)


WRAPPING = """
def scaled(by):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*arguments):
            return by * function(*arguments)
        return wrapper
    return decorate
"""
TWO = "def a(): return 1\ndef b(): return 2\n"
CHANGE_MIDDLE = "VALUE[50_000] = «0|1»"
OPTIMIZER = """
class Net(torch.optim.SGD):
    def __init__(self, params=None, lr=0.1):
        super().__init__(params or [torch.zeros(1, requires_grad=True)], lr, momentum=%s)
    def run(self): self.step()
"""

EDITS = {
    # Code
    "a constant": method("return «1|2»"),
    "an int to a float": method("return «1|1.0»"),
    "an int to a flag": method("return «1|True»"),
    "the sign of zero": method("return «0.0|-0.0»"),
    "text to bytes": method("return «'a'|b'a'»"),
    "an operator": method("x = 3\nreturn x «+|*» x"),
    "an attribute's name": method("return math.«sin|cos»(1)"),
    "a keyword's name": method("return dict(«a|b»=1)"),
    "a set in the code": method("return 'a' in {'x', 'y', 'z', «'a'|'b'»}"),
    "a lambda": method("return (lambda: «1|2»)()"),
    "a comprehension": method("return [x + «1|2» for x in range(2)]"),
    "the reach of a try": method(
        "«int('1')\ntry:|try:\n    int('1')»\n    int('2')\nexcept ValueError:\n    pass"
    ),
    "only the exception table": helper(
        "def f(x):\n try: return 1 / x\n except Exception: return 0\n"
        "f.__code__ = f.__code__.replace(«|co_exceptiontable=b''»)"
    ),
    "a star": helper("def f(«|*»x): return x"),
    "one star to two": helper("def f(«*|**»x): return x", "f()"),
    "keyword only": helper("def f(x, «|*, »y=1): return x"),
    "positional only": helper("def f(x«|, /»): return x"),
    "a default": helper("def f(x, y=«1|2»): return y"),
    "a keyword's default": helper("def f(x, *, y=«1|2»): return y"),
    "an annotation": helper("def f(x: «int|str»): return f.__annotations__"),
    "a docstring": helper("def f(x):\n '«a|b»'\n return f.__doc__"),
    "a function's name": helper("def f(x): return f.__name__\nf.__name__ = '«a|b»'"),
    "a function's attribute": helper("def f(x): return f.gain\nf.gain = «1|2»"),
    "a closure": helper("def make(k): return lambda x: k\nf = make(«1|2»)"),
    "an empty cell": helper(
        "def make():\n k = 1\n «del k|pass»\n return lambda x: x or k\nf = make()"
    ),
    "a helper's helper": helper("def g(): return «1|2»\ndef f(x): return g()"),
    "recursion": helper("def f(x): return f(x - 1) if x else «1|2»"),
    "a shadowed builtin": helper("«|def abs(x): return 2»", "abs(1)"),
    "an imported function": helper("from math import «sin|cos» as f"),
    "one of torch's functions": helper("f = torch.«relu|tanh»", "f(torch.ones(1))"),
    "a module's alias": helper("import «math|cmath» as m", "m.sin(1)"),
    "a global in a nested class": method("class In:\n    k = K\nreturn In.k", "K = «1|2»"),
    "a global in a nested function": method("def f(): return K\nreturn f()", "K = «1|2»"),
    # Classes
    "a class attribute": method("return self.k", members="k = «1|2»"),
    "a base class": method("pass", bases="nn.«ReLU|Tanh»"),
    "the order of bases": method("pass", "class A: k = 1\nclass B: k = 2", bases="«A, B|B, A»"),
    "a base's method": method("pass", "class A:\n def f(self): return «1|2»", bases="A"),
    "an abstract base": method("pass", "class A(abc.ABC): k = «1|2»", bases="A"),
    "a generic base": method("pass", "T = typing.TypeVar('T')", "k = «1|2»", "typing.Generic[T]"),
    "a metaclass": method("return Net.k", "class M(type): k = «1|2»", bases="metaclass=M"),
    "an inner class": method("return self.In.k", members="class In: k = «1|2»"),
    "a static method": method("pass", members="@staticmethod\ndef f(): return «1|2»"),
    "static to class method": method("pass", members="@«static|class»method\ndef f(*x): return x"),
    "a getter": method("return self.k", members="@property\ndef k(self): return «1|2»"),
    "a setter": method(
        "self.k = 1", members="k = property()\n@k.setter\ndef k(self, x): self.y = «1|2»"
    ),
    "a deleter": method("pass", members="k = property(fdel=lambda self: «1|2»)"),
    "a cached property": method(
        "return self.k", members="@functools.cached_property\ndef k(self): return «1|2»"
    ),
    "a property to a cached one": method(
        "return self.k", members="@«property|functools.cached_property»\ndef k(self): return 1"
    ),
    "a descriptor": method(
        "return self.k", "class D:\n def __get__(self, *_): return «1|2»", "k = D()"
    ),
    "slots": method("pass", members="__slots__ = «'a', 'b'|'a', 'c'»"),
    "a patched method": method("pass") + "Net.run = lambda self: «1|2»",
    "a patched attribute": method("pass") + "«|Net.k = 1»",
    "a deleted attribute": method("return hasattr(self, 'k')", members="k = 1") + "«|del Net.k»",
    "a patched base": method("pass", "class A: pass", bases="A") + "A.k = «1|2»",
    "a class made by type()": "Net = types.new_class('Net')\nNet.run = lambda self: «1|2»",
    "a factory": "def Net(): return types.SimpleNamespace(run=lambda: «1|2»)",
    "a factory under torch's name": (
        "@functools.wraps(nn.Linear, updated=())\n"
        "def Net(): return types.SimpleNamespace(run=lambda: «1|2»)"
    ),
    "an optimizer with an inherited step": OPTIMIZER % "«0|0.9»",
    "an optimizer's step": OPTIMIZER % 0 + "    @torch.no_grad()\n    def step(self): return «1|2»",
    "an autograd function": helper(
        "class F(torch.autograd.Function):\n @staticmethod\n def forward(_, x): return x\n"
        " @staticmethod\n def backward(_, g): return «1|2» * g",
        "F.apply(torch.ones(1, requires_grad=True)).backward()",
    ),
    # Decorators
    "a decorator's argument": helper(WRAPPING + "@scaled(«1|2»)\ndef f(x): return x"),
    "a wrapped function": helper(WRAPPING + "@scaled(1)\ndef f(x): return «1|2»"),
    "a wrapper under a library's name": helper(
        WRAPPING + "f = scaled(«1|2»)(nn.functional.relu)", "f(torch.ones(1))"
    ),
    "torch's decorator": helper("@torch.«no|enable»_grad()\ndef f(x): return x"),
    "a context manager": helper("@contextlib.contextmanager\ndef f(x): yield «1|2»"),
    "a cached function": helper("@functools.cache\ndef f(x): return f(0) if x else «1|2»"),
    "a cache's size": helper("@functools.lru_cache(«0|9»)\ndef f(x): return x"),
    "a cached method": method(
        "return self.f()", members="@functools.lru_cache\ndef f(self): return «1|2»"
    ),
    "a single dispatch": helper(
        "@functools.singledispatch\ndef f(x): pass\nf.register(int, lambda x: «1|2»)"
    ),
    "a dispatching method": method(
        "return self.f(1)",
        members="@functools.singledispatchmethod\ndef f(self, x): pass\n"
        "@f.register\ndef _(self, x: int): return «1|2»",
    ),
    "a partial": helper("f = functools.partial(pow, exp=«1|2»)"),
    "a partial method": method(
        "return self.f()", members="f = functools.partialmethod(lambda self, k: k, «1|2»)"
    ),
    "a vectorized function": helper(
        "f = np.vectorize(lambda x: «1|2», otypes='d', signature='()->()')"
    ),
    "a numba function": helper("import numba\nf = numba.njit(lambda x: «1|2»)", "f.py_func(1)"),
    "numba's options": helper("import numba\nf = numba.njit(lambda: 1, fastmath=«0|1»)", "[f][1:]"),
    "a bound method's object": helper(
        "class A:\n def get(self, x): return self.k\na = A()\na.k = «1|2»\nf = a.get"
    ),
    "a bound method's code": helper("class A:\n def get(self, x): return «1|2»\nf = A().get"),
    "a builtin's bound method": helper("f = {1: «1|2»}.get"),
    "a callable object": helper("class A:\n def __call__(self, x): return «1|2»\nf = A()"),
    # Values
    "a global": value("«1|2»"),
    "a list to a tuple": value("«[1, 2]|(1, 2)»"),
    "a set to a list": value("«{1}|['1']»"),
    "a dict to its items": value("«{1: 2}|[(1, 2)]»"),
    "nesting": value("«[[1], 2]|[[1, 2]]»"),
    "a dict's value": value("{'a': {'b': «1|2»}}"),
    "a dict's order": value("«{'a': 1, 'b': 2}|{'b': 2, 'a': 1}»"),
    "a set of names": value("{'a', 'b', 'c', 'd', «'e'|'f'»}"),
    "a set of functions": value("{a, b, «print|len»}", TWO),
    "a default dict's factory": value("collections.defaultdict(«int|list»)"),
    "a deque's limit": value("collections.deque([1], «2|3»)"),
    "a read-only mapping": value("types.MappingProxyType({'f': lambda: «1|2»})"),
    "a dict subclass's code": value("C(a=1)", "class C(dict):\n def f(self): return «1|2»"),
    "a float subclass": value("«float|np.float64»(1)"),
    "a namespace": value("types.SimpleNamespace(f=lambda: «1|2»)"),
    "argparse's namespace": value("argparse.Namespace(f=lambda: «1|2»)"),
    "a config read by getattr": method(
        "return getattr(C, 'k' + '1')", "C = argparse.Namespace(k1=«1|2»)"
    ),
    "a dataclass's value": value(
        "C(«1|2»)", "@dataclasses.dataclass(frozen=True)\nclass C: k: int"
    ),
    "a dataclass's factory": value(
        "C",
        "@dataclasses.dataclass\n"
        "class C: k: int = dataclasses.field(default_factory=lambda: «1|2»)",
    ),
    "a dataclass's function": value(
        "C", TWO + "@dataclasses.dataclass\nclass C: f: object = «a|b»"
    ),
    "a dataclass with slots": value(
        "C(«1|2»)", "@dataclasses.dataclass(slots=True)\nclass C: k: int"
    ),
    "an enum's member": value("E.«A|B»", "class E(enum.Enum): A = 1; B = 2"),
    "an enum's value": value("E", "class E(enum.Enum): A = «1|2»"),
    "an int enum's method": value(
        "E.A", "class E(enum.IntEnum):\n A = 1\n def f(self): return «1|2»"
    ),
    "a flag": helper("class E(enum.Flag): A = 1; B = «2|4»", "~E.A, E.A | E.B"),
    "a named tuple's fields": value("collections.namedtuple('C', '«a b|b a»')(1, 2)"),
    "a named tuple's default": value("C", "class C(typing.NamedTuple): k: int = «1|2»"),
    "an object with slots": value("C()", "class C: __slots__ = 'k',") + "VALUE.k = «1|2»",
    "an object with a fixed repr": value("C()", "class C:\n def __repr__(self): return ''")
    + "VALUE.k = «1|2»",
    "a generator's seed": value("np.random.default_rng(«1|2»)"),
    "a legacy generator's seed": value("np.random.RandomState(«1|2»)"),
    "Python's generator": value("random.Random(«1|2»)"),
    "torch's generator": value("torch.Generator().manual_seed(«1|2»)"),
    "a long pattern": value("re.compile('a' * 500 + '«a|b»')"),
    "text that looks like an address": value("pathlib.Path('f at 0x«1|2»')"),
    "a decimal": value("decimal.Decimal('«1|2»')"),
    "a range": value("range(«1|2»)"),
    "a module made in the notebook": value("types.ModuleType('made')") + "VALUE.k = «1|2»",
    "which function is used again": value("[a, b, «a|b»]", TWO),
    "a shared list to two lists": value("[x, «x|[]»]", "x = []"),
    "a list that holds itself": value("[«1|2»]") + "VALUE.append(VALUE)",
    # Arrays
    "a large array": value("np.zeros(100_000)") + CHANGE_MIDDLE,
    "an array in a namespace": value("np.zeros(100_000)")
    + CHANGE_MIDDLE
    + "\nVALUE = types.SimpleNamespace(x=VALUE)",
    "an array's shape": value("np.zeros(«(2, 3)|(3, 2)»)"),
    "an array's dtype": value("np.zeros(2, '«f4|i4»')"),
    "an array of functions": value("np.array([lambda: «1|2»])"),
    "an array's mask": value("np.ma.array([1, 2], mask=[0, «0|1»])"),
    "an array to a tensor": value("«np|torch».arange(3)"),
    "a large tensor": value("torch.zeros(100_000)") + CHANGE_MIDDLE,
    "a tensor's dtype": value("torch.zeros(2, dtype=torch.«float16|bfloat16»)"),
    "a tensor's requires_grad": value("torch.ones((), requires_grad=«False|True»)"),
    "a tensor to a parameter": value("«|nn.Parameter»(torch.ones(1, requires_grad=True))"),
    "a tensor's attribute": value("torch.ones(1)") + "VALUE._no_weight_decay = «False|True»",
    "a tensor's view": value("torch.arange(4.0)[«0|1»::4]"),
    "a sparse tensor": value("(«1|2» * torch.eye(2)).to_sparse()"),
    "a dtype": value("torch.«float32|float64»"),
    "a polars frame": value("pl.DataFrame({'a': [0] * 99 + [«0|1»] + [0] * 99, 'b': 'text'})"),
    "a pandas frame": helper(
        "import pandas\nD = pandas.DataFrame({'a': [0] * 99 + [«0|1»] + [0] * 99, 'b': 'text'})",
        "D.a.sum()",
    ),
    "a module's weights": helper(
        "torch.manual_seed(«1|2»)\nf = nn.LSTM(1, 1)", "f(torch.ones(1, 1))[0].backward()"
    ),
    "a module's mode": value("nn.Dropout().train(«True|False»)"),
    "a module's setting": value("nn.Sequential(nn.LeakyReLU(«0.1|0.2»))"),
    "a module's hook": value("nn.ReLU()") + "VALUE.register_forward_hook(lambda *_: «1|2»)",
}


def cell_of(text, is_edited=False):
    return IMPORTS + re.sub(r"«(.*?)\|(.*?)»", r"\2" if is_edited else r"\1", text, flags=re.DOTALL)


@contextmanager
def notebook(cell):
    """Run a cell in a fresh `__main__`, and give its `Net`."""
    real, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        exec(cell, vars(sys.modules["__main__"]))
        yield sys.modules["__main__"].Net
    finally:
        sys.modules["__main__"] = real


def hash_of(target):
    return locate(target, Path())[0].hash


def cell_hash(cell):
    with notebook(cell) as net:
        return hash_of(net)


if __name__ == "__main__":
    print(json.dumps({name: cell_hash(cell_of(text)) for name, text in EDITS.items()}))

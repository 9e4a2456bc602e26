"""A compiler pipeline for users' functions, with the array access checks that Numba omits."""

from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.errors import TypingError
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from klplug.compiler.numba_internals.linking import EntryCompiler
from klplug.compiler.numba_internals.wrappers import is_read_only

READ_ONLY_MESSAGE = "it writes to an input or to a global array, and these inputs are read-only"


class _CheckedLower(Lower):  # type: ignore[misc]
    def lower_inst(self, instruction: Any) -> None:
        if isinstance(instruction, ir.SetItem | ir.StaticSetItem):
            self._check_writable(getattr(self.typeof(instruction.target.name), "array_type", None), instruction)
            self._check_flat_index(instruction.target, instruction)
        elif isinstance(instruction, ir.Assign) and isinstance(expression := instruction.value, ir.Expr):
            if expression.op in ("getitem", "static_getitem"):
                self._check_flat_index(expression.value, expression)
            elif expression.op == "call":
                callee_type = self.typeof(expression.func.name)
                if isinstance(callee_type, types.BoundFunction) and callee_type.typing_key == "array.sort":
                    self._check_writable(callee_type.this, instruction)
        super().lower_inst(instruction)

    def _check_writable(self, array_type: Any, instruction: Any) -> None:
        if is_read_only(array_type):
            raise TypingError(READ_ONLY_MESSAGE, loc=instruction.loc)

    def _check_flat_index(self, container: Any, access: Any) -> None:
        flat_type = self.typeof(container.name)
        if isinstance(flat_type, types.NumpyFlatType) and self.context.enable_boundscheck:
            index = access.index if isinstance(access.index, ir.Var) else access.index_var
            context, builder = self.context, self.builder
            iterator = context.make_helper(builder, flat_type, self.loadvar(container.name))
            array = context.make_array(flat_type.array_type)(context, builder, iterator.array)
            index_value = context.cast(builder, self.loadvar(index.name), self.typeof(index.name), types.intp)
            cgutils.do_boundscheck(context, builder, index_value, array.nitems)


@register_pass(mutates_CFG=True, analysis_only=False)
class _CheckedLowering(NativeLowering):  # type: ignore[misc]
    _name = "klplug_checked_lowering"
    lowering_class = _CheckedLower


class UserCompiler(Compiler):  # type: ignore[misc]
    """The pipeline for a user's helper. It checks `array.flat[index]`, and refuses to sort a read-only array."""

    def define_pipelines(self) -> Any:
        """Return Numba's pipelines, with the checked lowering pass."""
        pipelines = super().define_pipelines()
        for pipeline in pipelines:
            pipeline.passes = [
                (_CheckedLowering if compiler_pass is NativeLowering else compiler_pass, description)
                for compiler_pass, description in pipeline.passes
            ]
        return pipelines


class UserEntryCompiler(UserCompiler, EntryCompiler):
    """The pipeline for a user's entry point."""

"""The kernel of `Schedule`."""

from klplug.compiler.jit import kernel
from klplug.kernels.conventions import call_fuse
from klplug.kernels.interface import IDLE, UPDATED, Block, State
from klplug.kernels.vectors import copy_vector, fill_vector


@kernel(allocates=True)
def advance_schedule(state: State, block: Block) -> None:
    """Write the fused target of the selected members for each period of `block`.

    `state.parameters` holds the fusion's parameter count and values; train, test and top; then for each window `top`
    member indices (-1 for none) and `top` values of log growth.
    """
    schedule_offset = 1 + int(state.parameters[0])
    fusion_parameters, schedule = state.parameters[1:schedule_offset], state.parameters[schedule_offset:]
    train, test, top = int(schedule[0]), int(schedule[1]), int(schedule[2])
    last_window = (len(schedule) - 3) // (2 * top) - 1
    for row in range(len(block.relatives) + 1):
        period, member_count = block.start + row, 0
        offset = 3 + 2 * top * min((period - train) // test, last_window)
        fill_vector(block.trace[row], 0.0)
        if period >= train:
            while member_count < top and schedule[offset + member_count] >= 0:
                member_index = int(schedule[offset + member_count])
                copy_vector(block.inputs[member_index, row], state.scratch[member_count])
                block.trace[row, member_index] = 1.0
                member_count += 1
        if member_count == 0:
            fill_vector(block.outputs[row], 1 / len(state.weights))
        elif member_count == 1:
            copy_vector(state.scratch[0], block.outputs[row])
        else:
            log_wealth = schedule[offset + top : offset + top + member_count]
            call_fuse(
                state.functions[0], state.scratch[:member_count], log_wealth, fusion_parameters, block.outputs[row]
            )
        if row:
            block.outcomes[row - 1] = UPDATED if period >= train and (period - train) % test == 0 else IDLE

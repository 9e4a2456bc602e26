"""In-place removal and insertion of assets in the state of every stage."""

from klplug.compiler.intrinsics import move_elements, view_array
from klplug.compiler.jit import kernel
from klplug.engine.pipeline import (
    ADMIT_ADDRESS,
    IS_TRIANGULAR,
    LIMITS_ADDRESS,
    MATRIX_OFFSET,
    SCRATCH_OFFSET,
    VECTOR_ROW_COUNT,
    VECTORS_OFFSET,
    WEIGHTS_OFFSET,
    Pipeline,
    get_stage_state,
)
from klplug.engine.universe import UNLISTED, Universe
from klplug.kernels.conventions import call_admit
from klplug.kernels.limits import call_select_assets, load_limits
from klplug.kernels.scalars import divide_strict
from klplug.kernels.vectors import fill_vector, normalize_weights, scale_vector
from klplug.utils.typing import FloatArray, IntArray


@kernel(inline=False)
def _delete_elements(values: FloatArray | IntArray, source: int, target: int, length: int, indices: IntArray) -> None:
    """Move `length` elements from offset `source` to `target <= source`, omitting those at the ascending `indices`."""
    start = 0
    for deleted_count in range(len(indices) + 1):
        end = min(indices[deleted_count], length) if deleted_count < len(indices) else length
        if end > start:
            move_elements(values, source + start, target + start - deleted_count, end - start)
        start = end + 1


@kernel(inline=False)
def _insert_zeros(values: FloatArray | IntArray, source: int, target: int, length: int, indices: IntArray) -> None:
    """Move elements from offset `source` to `target >= source`, giving `length` elements with zeros at `indices`."""
    end = length
    for preceding_count in range(len(indices), -1, -1):
        start = indices[preceding_count - 1] + 1 if preceding_count else 0
        if start <= end:
            move_elements(values, source + start - preceding_count, target + start, end - start)
            if preceding_count:
                values[target + start - 1] = 0
            end = start - 1


@kernel
def _remove_assets(pipeline: Pipeline, stage: int, old_count: int, indices: IntArray) -> None:
    """Delete the assets at `indices` from the state of `stage`, and renormalize its weights."""
    layout, storage, n = pipeline.layout[stage], pipeline.storage, old_count - len(indices)
    _delete_elements(storage, layout[WEIGHTS_OFFSET], layout[WEIGHTS_OFFSET], old_count, indices)
    normalize_weights(view_array(storage, layout[WEIGHTS_OFFSET], (n,)))
    for row in range(layout[VECTOR_ROW_COUNT]):
        _delete_elements(
            storage, layout[VECTORS_OFFSET] + row * old_count, layout[VECTORS_OFFSET] + row * n, old_count, indices
        )
    if layout[SCRATCH_OFFSET] == layout[MATRIX_OFFSET]:  # the stage has no matrix
        return
    deleted_count = 0
    for row in range(old_count):
        if deleted_count < len(indices) and indices[deleted_count] == row:
            deleted_count += 1
        else:
            length = row + 1 if layout[IS_TRIANGULAR] else old_count
            _delete_elements(
                storage,
                layout[MATRIX_OFFSET] + row * old_count,
                layout[MATRIX_OFFSET] + (row - deleted_count) * n,
                length,
                indices,
            )


@kernel
def _insert_assets(pipeline: Pipeline, stage: int, old_count: int, indices: IntArray, is_initial: bool) -> None:
    """Insert assets at `indices` into the state of `stage`, each with weight 1/n, and rescale the other weights."""
    layout, storage, n = pipeline.layout[stage], pipeline.storage, old_count + len(indices)
    _insert_zeros(storage, layout[WEIGHTS_OFFSET], layout[WEIGHTS_OFFSET], n, indices)
    scale_vector(view_array(storage, layout[WEIGHTS_OFFSET], (n,)), divide_strict(old_count, n))
    for index in indices:
        storage[layout[WEIGHTS_OFFSET] + index] = 1 / n
    if is_initial:  # `storage` is already zero, and writing to it would commit its pages
        return
    for row in range(layout[VECTOR_ROW_COUNT] - 1, -1, -1):
        _insert_zeros(storage, layout[VECTORS_OFFSET] + row * old_count, layout[VECTORS_OFFSET] + row * n, n, indices)
    if layout[SCRATCH_OFFSET] == layout[MATRIX_OFFSET]:  # the stage has no matrix
        return
    preceding_count = len(indices)
    for row in range(n - 1, -1, -1):
        length = row + 1 if layout[IS_TRIANGULAR] else n
        if preceding_count and indices[preceding_count - 1] == row:
            preceding_count -= 1
            fill_vector(view_array(storage, layout[MATRIX_OFFSET] + row * n, (length,)), 0.0)
        else:
            _insert_zeros(
                storage,
                layout[MATRIX_OFFSET] + (row - preceding_count) * old_count,
                layout[MATRIX_OFFSET] + row * n,
                length,
                indices,
            )


@kernel
def _restrict_limits(pipeline: Pipeline, columns: IntArray) -> bool:
    """Select `columns` in the limits of each stage that has some, and return whether the limits can be met."""
    for stage in range(len(pipeline.layout)):
        if pipeline.layout[stage, LIMITS_ADDRESS]:
            limits = load_limits(pipeline.layout[stage, LIMITS_ADDRESS])
            if not call_select_assets(limits.select_assets, (limits.data, columns)):
                return False
    return True


@kernel(inline=False)
def resize_states(universe: Universe, pipeline: Pipeline, old_count: int) -> int:
    """Update the active assets from `universe.gap_lengths`, resize every stage, and return the new asset count.

    The count is negative if no portfolio of those assets satisfies the limits.
    """
    default_lengths, columns = universe.block_gap_lengths[len(universe.has_paused_asset)], universe.columns
    index = removed_count = inserted_count = 0
    for asset in range(len(default_lengths)):
        was_active = default_lengths[asset] == 0
        if was_active != (universe.gap_lengths[asset] <= universe.max_gap):
            if was_active:
                universe.resize_indices[0, removed_count], default_lengths[asset] = index, UNLISTED
                removed_count += 1
            else:
                universe.resize_indices[1, inserted_count] = index - removed_count + inserted_count
                universe.resize_indices[2, inserted_count], default_lengths[asset] = asset, 0
                inserted_count += 1
        index += was_active
    if removed_count + inserted_count == 0:
        return old_count if _restrict_limits(pipeline, view_array(columns, 0, (old_count,))) else -old_count

    removed_indices = view_array(universe.resize_indices[0], 0, (removed_count,))
    inserted_indices = view_array(universe.resize_indices[1], 0, (inserted_count,))
    n = old_count - removed_count + inserted_count
    is_new = view_array(universe.is_new, 0, (n,))
    _delete_elements(columns, 0, 0, old_count, removed_indices)
    _insert_zeros(columns, 0, 0, n, inserted_indices)
    for index in range(n):
        is_new[index] = False
    for k in range(inserted_count):
        columns[inserted_indices[k]], is_new[inserted_indices[k]] = universe.resize_indices[2, k], True
    if not _restrict_limits(pipeline, view_array(columns, 0, (n,))):
        return -n
    for stage in range(len(pipeline.layout)):
        if removed_count:
            _remove_assets(pipeline, stage, old_count, removed_indices)
        if inserted_count:
            _insert_assets(pipeline, stage, old_count - removed_count, inserted_indices, old_count == 0)
        if pipeline.layout[stage, ADMIT_ADDRESS]:
            call_admit(
                pipeline.layout[stage, ADMIT_ADDRESS],
                (get_stage_state(pipeline, stage, view_array(columns, 0, (n,))), is_new),
            )
    return n

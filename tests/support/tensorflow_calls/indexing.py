import tensorflow as tf

raw = tf.raw_ops


def _sparse_to_dense(sparseIndices, sparseValues, defaultValue, outputShape):
    # Its validation demands ascending indices, which TensorFlow.js doesn't.
    return raw.SparseToDense(
        sparse_indices=sparseIndices,
        output_shape=outputShape,
        sparse_values=sparseValues,
        default_value=defaultValue,
        validate_indices=False,
    )


def _search_sorted(sortedSequence, values, side):
    kernel = raw.LowerBound if side == "left" else raw.UpperBound
    return kernel(sorted_inputs=sortedSequence, values=values)


CALLS = {
    "Bincount": lambda x, weights, size: raw.Bincount(arr=x, size=size, weights=weights),
    "DenseBincount": lambda x, weights, size, binaryOutput: raw.DenseBincount(
        input=x, size=size, weights=weights, binary_output=binaryOutput
    ),
    "GatherNd": raw.GatherNd,
    "GatherV2": lambda x, indices, axis, batchDims: raw.GatherV2(
        params=x, indices=indices, axis=axis, batch_dims=batchDims
    ),
    "ScatterNd": lambda indices, updates, shape: raw.ScatterNd(
        indices=indices if indices.ndim > 1 else indices[:, None], updates=updates, shape=shape
    ),
    "SearchSorted": _search_sorted,
    "SparseToDense": _sparse_to_dense,
    "TensorScatterUpdate": raw.TensorScatterUpdate,
    "TopK": lambda x, k, sorted: raw.TopKV2(input=x, k=k, sorted=sorted),
    "Unique": lambda x, axis: raw.UniqueV2(x=x, axis=[axis]),
    "UnsortedSegmentSum": lambda x, segmentIds, numSegments: raw.UnsortedSegmentSum(
        data=x, segment_ids=segmentIds, num_segments=numSegments
    ),
}

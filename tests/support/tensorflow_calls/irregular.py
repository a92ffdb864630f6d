"""Sparse, ragged and string ops, whose indices TensorFlow holds in int64."""

import tensorflow as tf

raw = tf.raw_ops


def _wide(tensor):
    return tf.cast(tensor, tf.int64)


def _narrow(*tensors):
    return [tf.cast(x, tf.int32) if x.dtype == tf.int64 else x for x in tensors]


def _fill_empty_rows(indices, values, denseShape, defaultValue):
    filled = raw.SparseFillEmptyRows(
        indices=_wide(indices),
        values=values,
        dense_shape=_wide(denseShape),
        default_value=defaultValue,
    )
    return _narrow(*filled)


def _reshape(inputIndices, inputShape, newShape):
    reshaped = raw.SparseReshape(
        input_indices=_wide(inputIndices), input_shape=_wide(inputShape), new_shape=_wide(newShape)
    )
    return _narrow(*reshaped)


def _segments(kernel):
    return lambda data, indices, segmentIds: kernel(
        data=data, indices=indices, segment_ids=segmentIds
    )


def _gather(*splits, paramsDenseValues, indices, outputRaggedRank):
    nested, values = raw.RaggedGather(
        params_nested_splits=splits,
        params_dense_values=paramsDenseValues,
        indices=indices,
        OUTPUT_RAGGED_RANK=outputRaggedRank,
    )
    return [*nested, values]


def _to_tensor(*partitions, shape, values, defaultValue, rowPartitionTypes):
    return raw.RaggedTensorToTensor(
        shape=shape,
        values=values,
        default_value=defaultValue,
        row_partition_tensors=partitions,
        row_partition_types=rowPartitionTypes,
    )


def _n_grams(data, dataSplits, separator, nGramWidths, leftPad, rightPad, **attrs):
    return raw.StringNGrams(
        data=data,
        data_splits=dataSplits,
        separator=separator,
        ngram_widths=nGramWidths,
        left_pad=leftPad,
        right_pad=rightPad,
        pad_width=attrs["padWidth"],
        preserve_short_sequences=attrs["preserveShortSequences"],
    )


CALLS = {
    "RaggedGather": _gather,
    "RaggedRange": lambda **inputs: raw.RaggedRange(**inputs, Tsplits=tf.int32),
    "RaggedTensorToTensor": _to_tensor,
    "SparseFillEmptyRows": _fill_empty_rows,
    "SparseReshape": _reshape,
    "SparseSegmentMean": _segments(raw.SparseSegmentMean),
    "SparseSegmentSum": _segments(raw.SparseSegmentSum),
    "StaticRegexReplace": lambda x, pattern, rewrite, replaceGlobal: raw.StaticRegexReplace(
        input=x, pattern=pattern, rewrite=rewrite, replace_global=replaceGlobal
    ),
    "StringNGrams": _n_grams,
    "StringSplit": lambda input, delimiter, skipEmpty: _narrow(
        *raw.StringSplit(input=input, delimiter=delimiter, skip_empty=skipEmpty)
    ),
    "StringToHashBucketFast": lambda input, numBuckets: _narrow(
        raw.StringToHashBucketFast(input=input, num_buckets=numBuckets)
    ),
}

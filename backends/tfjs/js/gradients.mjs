// Declining a gradient for which this release's own forward op never produces the `dy`.
//
// With a number as `pad` and a window that isn't square, the forward ops get their output's shape
// wrong. That is their fault alone: no program can hand the gradient the shape that is right.

function convolution({computeConv2DInfo, convertConv2DDataFormat}, image, filter, attrs, depthwise) {
  const {strides, dilations = 1, pad, dimRoundingMode, dataFormat = 'NHWC'} = attrs;
  const format = convertConv2DDataFormat(dataFormat);
  return computeConv2DInfo(image, filter, strides, dilations, pad, dimRoundingMode, depthwise, format);
}

const ofInput = depthwise => (util, {filter}, attrs) =>
  convolution(util, attrs.inputShape, filter.shape, attrs, depthwise);
const ofFilter = depthwise => (util, {x}, attrs) =>
  convolution(util, x.shape, attrs.filterShape, attrs, depthwise);
const ofPool = (util, {input}, {filterSize, strides, pad, dimRoundingMode}) =>
  util.computePool2DInfo(input.shape, filterSize, strides, 1, pad, dimRoundingMode);

const FORWARD = {
  Conv2DBackpropInput: ofInput(false),
  Conv2DBackpropFilter: ofFilter(false),
  DepthwiseConv2dNativeBackpropInput: ofInput(true),
  DepthwiseConv2dNativeBackpropFilter: ofFilter(true),
  AvgPoolGrad: ofPool,
  MaxPoolGrad: ofPool,
};

export function requireReachableGradient(tf, op, inputs, attrs) {
  if (!(op in FORWARD) || typeof attrs.pad !== 'number' || !inputs.dy) return;
  const {outShape} = FORWARD[op](tf.backend_util, inputs, attrs);
  if (String(outShape) !== String(inputs.dy.shape)) {
    throw new Error('its forward op gives another shape than that of this dy');
  }
}

#include "kernels/conformance/layer_cases.h"

namespace tandem::conformance {
namespace {

// Builds a program op by op.
class Script {
 public:
  explicit Script(Workspace& workspace) : w(workspace) {}

  void Run(const ops::Op& op) { program.ops.push_back(op); }

  struct Variable {
    float* values;
    float* gradient;
  };

  // An input whose gradient is checked. The gradient starts as zeros.
  Variable Input(int64_t n, float bound = 1) {
    const Variable variable{w.Floats(n, -bound, bound), w.Floats(n, 0, 0)};
    program.derivatives.push_back({variable.values, variable.gradient, n});
    return variable;
  }

  // Copies y[rows, width], for a loss op to score and turn into its gradient.
  ops::Scoring Score(const float* y, int rows, int width) {
    const ops::Scoring scoring{w.Floats(int64_t{rows} * width), rows,
                               w.Zeros<ops::RowScore>(rows, /*floats=*/true), 1};
    Run(ops::Scale{scoring.outputs, y, 1, int64_t{rows} * width});
    program.scores = scoring.scores;
    program.rows = rows;
    return scoring;
  }

  // Puts y under cross-entropy, and returns its gradient.
  float* Loss(const float* y, int rows, int width) {
    const ops::Scoring scoring = Score(y, rows, width);
    Run(ops::SoftmaxCrossEntropy{scoring, w.Integers(rows, width), width});
    return scoring.outputs;
  }

  Workspace& w;
  Program program;
};

void LinearLayer(Script& s, int rows, int in, int out) {
  const auto [x, dx] = s.Input(int64_t{rows} * in);
  const auto [weight, dweight] = s.Input(int64_t{out} * in);
  const auto [bias, dbias] = s.Input(out);
  float* y = s.w.Floats(int64_t{rows} * out);
  s.Run(ops::Gemm{rows, out, in, x, false, weight, true, y, bias, true});
  float* dy = s.Loss(y, rows, out);
  s.Run(ops::ReluBackward{dy, y, int64_t{rows} * out});
  s.Run(ops::SumRows{dy, rows, out, dbias});
  s.Run(ops::Gemm{out, in, rows, dy, true, x, false, dweight});
  s.Run(ops::Gemm{rows, in, out, dy, false, weight, false, dx});
}

// Row r has r entries, and the first has none.
void SparseLayer(Script& s, bool logistic) {
  constexpr int kRows = 6;
  const ops::SparseRows x{kRows, 7, s.w.Integers({0, 0, 1, 3, 6, 10, 15}), s.w.Integers(15, 7),
                          s.w.Floats(15)};
  const auto [weight, dweight] = s.Input(7);
  float* y = s.w.Floats(kRows);
  s.Run(ops::SparseLinear{x, weight, s.w.Floats(1), 1, false, y});
  const ops::Scoring scoring = s.Score(y, kRows, 1);
  s.Run(logistic ? ops::Op(ops::LogisticLoss{scoring, s.w.Integers(kRows, 2)})
                 : ops::Op(ops::SquaredError{scoring, s.w.Floats(kRows)}));
  s.Run(ops::SparseLinearBackward{x, scoring.outputs, 1, dweight});
}

// Three examples on four rows, one of which an example uses twice. With `deep`, a linear layer on
// the vectors adds to the output.
void FactorLayer(Script& s, int factors, bool deep) {
  constexpr int kExamples = 3;
  constexpr int kFields = 3;
  constexpr int kEntries = kExamples * kFields;
  const auto [table, dtable] = s.Input(int64_t{4} * (1 + factors), 0.5);
  const ops::Lookups in{{kExamples, 4, s.w.Integers({0, 3, 6, 9}),
                         s.w.Integers({0, 1, 2, 0, 3, 3, 2, 1, 0}), s.w.Floats(kEntries)},
                        table,
                        factors};
  const ops::Uses uses{s.w.Integers({0, 3, 5, 7, 9}), s.w.Integers({0, 3, 8, 1, 7, 2, 6, 4, 5}),
                       s.w.Integers({0, 1, 2, 0, 2, 0, 2, 1, 1})};
  float* vectors = deep ? s.w.Floats(int64_t{kEntries} * factors) : nullptr;
  float* extra = deep ? s.w.Floats(kExamples) : nullptr;
  const float* weight = s.w.Floats(int64_t{kFields} * factors + 1);
  float* sums = s.w.Floats(int64_t{kExamples} * factors + 1);
  float* y = s.w.Floats(kExamples);
  if (deep) {
    s.Run(ops::GatherFactors{in, kEntries, vectors});
    s.Run(ops::Gemm{kExamples, 1, kFields * factors, vectors, false, weight, true, extra});
  }
  s.Run(ops::Interact{in, s.w.Floats(1), extra, sums, y});
  const ops::Scoring scoring = s.Score(y, kExamples, 1);
  s.Run(ops::LogisticLoss{scoring, s.w.Integers(kExamples, 2)});
  const float* dy = scoring.outputs;
  if (deep) s.Run(ops::Gemm{kExamples, kFields * factors, 1, dy, false, weight, false, vectors});
  s.Run(ops::InteractBackward{in, uses, sums, dy, vectors, 0, dtable});
  s.Run(ops::InteractBackward{in, uses, sums, dy, vectors, 0.25,
                              s.w.Floats(int64_t{4} * (1 + factors))});
}

void ConvolutionLayer(Script& s, ops::Convolution shape) {
  const auto pixels = static_cast<int>(shape.window.OutPixels());
  const auto [x, dx] = s.Input(shape.window.InPixels() * shape.window.channels);
  const auto [weight, dweight] = s.Input(shape.Weights(), 0.3);
  float* y = s.w.Floats(int64_t{pixels} * shape.out);
  s.Run(ops::Convolve{shape, x, weight, y, s.w.Floats(shape.out), true});
  s.Run(ops::Convolve{shape, x, weight, s.w.Floats(int64_t{pixels} * shape.out)});
  float* dy = s.Loss(y, pixels, shape.out);
  s.Run(ops::ReluBackward{dy, y, int64_t{pixels} * shape.out});
  s.Run(ops::ConvolveBackwardInput{shape, dy, weight, dx});
  s.Run(ops::ConvolveBackwardWeight{shape, x, dy, dweight});
}

// Channels first, then max pooling, then the mean of what is left.
void Pooling(Script& s, ops::Window window) {
  const int in = window.height * window.width;
  const int out = window.OutHeight() * window.OutWidth();
  const int64_t channels = int64_t{window.batch} * window.channels;
  const auto [planes, dplanes] = s.Input(channels * in, 3);
  float* x = s.w.Floats(channels * in);
  float* pooled = s.w.Floats(channels * out);
  float* y = s.w.Floats(channels);
  int32_t* taps = s.w.Integers(channels * out, 9);
  s.Run(ops::Transpose{planes, x, window.batch, window.channels, in});
  s.Run(ops::MaxPool{window, x, pooled, taps});
  s.Run(ops::MeanPool{pooled, y, window.batch, out, window.channels});
  s.Run(ops::MeanPoolBackward{s.Loss(y, window.batch, window.channels), pooled, window.batch, out,
                              window.channels});
  s.Run(ops::MaxPoolBackward{window, pooled, taps, x});
  s.Run(ops::Transpose{x, dplanes, window.batch, in, window.channels});
}

void BatchNormLayer(Script& s, int rows, int channels, bool last_of_block) {
  const int64_t n = int64_t{rows} * channels;
  const auto [x, dx] = s.Input(n);
  const auto [weight, dweight] = s.Input(channels);
  const auto [bias, dbias] = s.Input(channels);
  const ops::GroupSums sums{s.w.Floats(2 * channels * (rows / ops::GroupSums::kRows + 1)), rows,
                            channels};
  float* mean = s.w.Floats(channels);
  float* variance = s.w.Floats(channels);
  float* scale = s.w.Floats(channels);
  float* slope = s.w.Floats(channels);
  float* y = s.w.Floats(n);
  s.Run(ops::ChannelSums{sums, x, x});
  s.Run(ops::BatchNormStatistics{sums, x, mean, variance, s.w.Floats(channels),
                                 s.w.Floats(channels)});
  s.Run(ops::BatchNormScale{weight, variance, scale, channels});
  s.Run(ops::BatchNormApply{x, mean, scale, bias, last_of_block ? s.w.Floats(n) : nullptr,
                            last_of_block, y, rows, channels});
  float* dy = s.Loss(y, rows, channels);
  if (last_of_block) s.Run(ops::ReluBackward{dy, y, n});
  s.Run(ops::ChannelSums{sums, x, mean, dy});
  s.Run(ops::BatchNormGradients{sums, variance, dweight, dbias, slope});
  s.Run(ops::BatchNormBackward{x, dy, mean, scale, dbias, slope, dx, rows, channels});
}

// Embeddings, layer norm, GELU and dropout.
void TokenLayers(Script& s, int sequences, int context, int width) {
  const int tokens = sequences * context;
  const int64_t n = int64_t{tokens} * width;
  const int32_t* ids = s.w.Integers(tokens, 5);
  const auto [table, dtable] = s.Input(int64_t{5} * width);
  const auto [positions, dpositions] = s.Input(int64_t{context} * width);
  const auto [weight, dweight] = s.Input(width, 2);
  float* x = s.w.Floats(n);
  float* dx = s.w.Floats(n, 0, 0);
  float* normal = s.w.Floats(n);
  float* inverse = s.w.Floats(tokens);
  float* normed = s.w.Floats(n);
  float* y = s.w.Floats(n);
  s.Run(ops::Embed{ids, table, positions, x, tokens, context, width});
  s.Run(ops::LayerNorm{x, weight, s.w.Floats(width), normed, normal, inverse, tokens, width});
  s.Run(ops::Gelu{normed, y, n});
  s.Run(ops::Dropout{y, y, n, 0.25, 3});
  float* dy = s.Loss(y, tokens, width);
  s.Run(ops::Dropout{dy, dy, n, 0.25, 3});
  s.Run(ops::GeluBackward{dy, normed, n});
  s.Run(ops::LayerNormBackward{dy, weight, normal, inverse, dx, tokens, width});
  s.Run(ops::SumRows{normal, tokens, width, dweight});
  s.Run(ops::SumRows{dx, sequences, int64_t{context} * width, dpositions});
  s.Run(ops::EmbedBackward{ids, dx, dtable, tokens, width});
}

// Attention's weights, with the heads side by side in each row of the queries and keys.
void AttentionWeights(Script& s, int sequences, int heads, int context, int size) {
  const int width = heads * size;
  const int rows = sequences * heads * context;
  const int64_t square = int64_t{context} * context;
  const auto by_head = [=]<typename T>(T* data, bool transposed = false) {
    return ops::Matrices<T>{data, int64_t{context} * width, size, width, transposed};
  };
  const auto squares = [=]<typename T>(T* data, bool transposed = false) {
    return ops::Matrices<T>{data, heads * square, square, context, transposed};
  };
  const auto [q, dq] = s.Input(int64_t{sequences} * context * width, 2);
  const auto [k, dk] = s.Input(int64_t{sequences} * context * width, 2);
  const float* queries = q;
  const float* keys = k;
  float* weights = s.w.Floats(int64_t{rows} * context);
  s.Run(ops::BatchedGemm{sequences, heads, context, context, size, by_head(queries),
                         by_head(keys, true), squares(weights)});
  s.Run(ops::CausalSoftmax{weights, rows, context, 0.7});
  float* gradient = s.Loss(weights, rows, context);
  s.Run(ops::CausalSoftmaxBackward{gradient, weights, rows, context, 0.7});
  const float* dscores = gradient;
  s.Run(ops::BatchedGemm{sequences, heads, context, size, context, squares(dscores), by_head(keys),
                         by_head(dq)});
  s.Run(ops::BatchedGemm{sequences, heads, context, size, context, squares(dscores, true),
                         by_head(queries), by_head(dk)});
}

}  // namespace

void AddLayerCases(std::vector<Case>& table) {
  const auto add = [&](const char* name, auto layer, auto... arguments) {
    table.push_back({name, 5e-5, [=](Workspace& workspace) {
                       Script script(workspace);
                       layer(script, arguments...);
                       return script.program;
                     }});
  };
  add("linear/5x7x4", LinearLayer, 5, 7, 4);
  add("linear/37x9x50", LinearLayer, 37, 9, 50);
  add("linear/70x3x2", LinearLayer, 70, 3, 2);
  add("sparse/logistic", SparseLayer, true);
  add("sparse/squared_error", SparseLayer, false);
  add("factors/0", FactorLayer, 0, false);
  add("factors/5", FactorLayer, 5, false);
  add("factors/19_deep", FactorLayer, 19, true);
  add("convolution/3x3", ConvolutionLayer, ops::Convolution{{2, 5, 4, 1, 3, 1, 0}, 9});
  add("convolution/3x3_stride_2", ConvolutionLayer, ops::Convolution{{2, 6, 5, 16, 3, 2, 1}, 16});
  add("convolution/1x1_stride_2", ConvolutionLayer, ops::Convolution{{1, 4, 3, 5, 1, 2, 0}, 3});
  add("convolution/7x7_stride_2", ConvolutionLayer, ops::Convolution{{1, 9, 8, 3, 7, 2, 3}, 8});
  add("pooling/2x2", Pooling, ops::Window{2, 5, 4, 19, 2, 2, 0});
  add("pooling/3x3_stride_2", Pooling, ops::Window{1, 6, 7, 3, 3, 2, 1});
  add("batch_norm/5x19", BatchNormLayer, 5, 19, true);
  add("batch_norm/150x3", BatchNormLayer, 150, 3, false);
  add("tokens/2x3x21", TokenLayers, 2, 3, 21);
  add("tokens/1x2x75", TokenLayers, 1, 2, 75);
  add("attention/1x1x50x2", AttentionWeights, 1, 1, 50, 2);
  add("attention/1x1x3x2", AttentionWeights, 1, 1, 3, 2);
  add("attention/2x3x19x4", AttentionWeights, 2, 3, 19, 4);
}

}  // namespace tandem::conformance

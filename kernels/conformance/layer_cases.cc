#include "kernels/conformance/layer_cases.h"

#include "kernels/conformance/product_cases.h"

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

  // The same, for an activation, which has the workspace's type.
  std::pair<ops::Tensor, ops::Tensor> Activations(int64_t n, float bound = 1) {
    const ops::Tensor values = w.Tensor(n, -bound, bound);
    const ops::Tensor gradient = w.Tensor(n, 0, 0);
    if (values.type == ops::DType::kFp32)
      program.derivatives.push_back({values.As<float>(), gradient.As<float>(), n});
    return {values, gradient};
  }

  const ops::PassState* Pass() {
    auto* pass = w.Zeros<ops::PassState>(1);
    Run(ops::SetPassState{pass, {3, 1}});
    return pass;
  }

  // Copies y[rows, width], for a loss op to score and turn into its gradient.
  ops::Scoring Score(ops::ConstTensor y, int rows, int width) {
    const ops::Scoring scoring{w.Tensor(int64_t{rows} * width), rows, static_cast<float>(rows),
                               w.Zeros<ops::RowScore>(rows, /*floats=*/true), Pass()};
    Run(ops::Cast{y, scoring.outputs, int64_t{rows} * width});
    program.scores = scoring.scores;
    program.rows = rows;
    return scoring;
  }

  // Puts y under cross-entropy, and returns its gradient.
  ops::Tensor Loss(ops::ConstTensor y, int rows, int width) {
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
  s.Run(ops::Gemm{rows, out, in, x, false, weight, true, y, bias, ops::Activation::kRelu});
  const ops::Tensor dy = s.Loss(y, rows, out);
  s.Run(ops::ReluBackward{dy, y, int64_t{rows} * out});
  s.Run(ops::SumRows{dy, rows, out, dbias});
  s.Run(ops::Gemm{out, in, rows, dy, true, x, false, dweight});
  s.Run(ops::Gemm{rows, in, out, dy, false, weight, false, dx});
}

// A transformer's perceptron, with the residual connection around it.
void GeluLayers(Script& s, int rows, int width, int hidden) {
  const auto [x, dx] = s.Input(int64_t{rows} * width);
  const auto [up, dup] = s.Input(int64_t{width} * hidden);
  const auto [up_bias, dup_bias] = s.Input(hidden);
  const auto [down, ddown] = s.Input(int64_t{width} * hidden);
  const auto [down_bias, ddown_bias] = s.Input(width);
  float* before = s.w.Floats(int64_t{rows} * hidden);
  float* after = s.w.Floats(int64_t{rows} * hidden);
  float* y = s.w.Floats(int64_t{rows} * width);
  s.Run(ops::Gemm{rows, hidden, width, x, false, up, false, after, up_bias, ops::Activation::kGelu,
                  before});
  s.Run(ops::Gemm{rows, width, hidden, after, false, down, true, y, down_bias, {}, {}, x});
  const ops::Tensor dy = s.Loss(y, rows, width);
  s.Run(ops::Gemm{width, hidden, rows, dy, true, after, false, ddown, {}, {}, {}, {}, ddown_bias});
  s.Run(ops::Gemm{rows,
                  hidden,
                  width,
                  dy,
                  false,
                  down,
                  false,
                  after,
                  {},
                  ops::Activation::kGeluBackward,
                  before});
  s.Run(ops::Gemm{
      width, hidden, rows, x, true, after, false, dup, {}, {}, {}, {}, nullptr, dup_bias});
  s.Run(ops::Gemm{rows, width, hidden, after, false, up, true, dx, {}, {}, {}, dy});
}

// The ops between types, and those that finish a product which a library could not fuse.
void ElementWise(Script& s, int rows, int width) {
  const int64_t n = int64_t{rows} * width;
  s.Run(ops::Cast{s.w.Floats(n), s.w.Tensor(n), n});
  s.Run(ops::Cast{s.w.Tensor(n), s.w.Floats(n), n});
  s.Run(ops::Add{s.w.Tensor(n), s.w.Tensor(n), n});
  s.Run(ops::AddBias{s.w.Tensor(n), s.w.Floats(width), true, rows, width});
  s.Run(ops::SumRows{s.w.Tensor(n), rows, width, s.w.Floats(width)});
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
  const auto* dy = scoring.outputs.As<float>();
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
  const ops::Tensor dy = s.Loss(y, pixels, shape.out);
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
  const ops::Tensor x = s.w.Tensor(channels * in);
  const ops::Tensor pooled = s.w.Tensor(channels * out);
  const ops::Tensor y = s.w.Tensor(channels);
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
  const auto [x, dx] = s.Activations(n);
  const auto [weight, dweight] = s.Input(channels);
  const auto [bias, dbias] = s.Input(channels);
  const ops::GroupSums sums{s.w.Floats(2 * channels * (rows / ops::GroupSums::kRows + 1)), rows,
                            channels};
  float* mean = s.w.Floats(channels);
  float* variance = s.w.Floats(channels);
  float* scale = s.w.Floats(channels);
  float* slope = s.w.Floats(channels);
  const ops::Tensor y = s.w.Tensor(n);
  s.Run(ops::ChannelSums{sums, x});
  s.Run(ops::BatchNormStatistics{sums, x, mean, variance, s.w.Floats(channels),
                                 s.w.Floats(channels)});
  s.Run(ops::BatchNormScale{weight, variance, scale, channels});
  s.Run(ops::BatchNormApply{x, mean, scale, bias, last_of_block ? s.w.Tensor(n) : ops::Tensor(),
                            last_of_block, y, rows, channels});
  const ops::Tensor dy = s.Loss(y, rows, channels);
  if (last_of_block) s.Run(ops::ReluBackward{dy, y, n});
  s.Run(ops::ChannelGradientSums{sums, x, mean, dy});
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
  const auto [bias, dbias] = s.Input(width);
  const ops::Tensor x = s.w.Tensor(n);
  const ops::Tensor dx = s.w.Tensor(n);
  const ops::Tensor normed = s.w.Tensor(n);
  const ops::Tensor y = s.w.Tensor(n);
  auto* moments = s.w.Zeros<ops::RowMoments>(tokens, /*floats=*/true);
  const ops::DropoutMask mask{0.25, 2, s.Pass()};
  s.Run(ops::Embed{ids, table, positions, x, tokens, context, width});
  s.Run(ops::LayerNorm{x, weight, bias, normed, moments, tokens, width});
  s.Run(ops::Gelu{normed, y, n});
  s.Run(ops::Dropout{y, y, n, mask});
  const ops::Tensor dy = s.Loss(y, tokens, width);
  s.Run(ops::Dropout{dy, dy, n, mask});
  s.Run(ops::GeluBackward{dy, normed, n});
  s.Run(ops::LayerNormBackward{dy, x, weight, moments, dx, false, tokens, width});
  s.Run(ops::LayerNormBackward{dy, x, weight, moments, s.w.Tensor(n, -0.1, 0.1), true, tokens,
                               width});
  s.Run(ops::LayerNormGradients{dy, x, moments, dweight, dbias, tokens, width});
  s.Run(ops::SumRows{dx, sequences, int64_t{context} * width, dpositions});
  s.Run(ops::EmbedBackward{ids, dx, dtable, tokens, width});
}

// The ops of a Llama block that need no library, with a loss that leaves out the first token.
void LlamaLayers(Script& s, int tokens, int heads, int head_size) {
  using Direction = ops::Rotate::Direction;
  const int width = heads * head_size;
  const int64_t n = int64_t{tokens} * width;
  const int32_t* ids = s.w.Integers(tokens, 5);
  const auto [table, dtable] = s.Input(int64_t{5} * width);
  const auto [weight, dweight] = s.Input(width, 2);
  const auto [up, dup] = s.Activations(n);
  const ops::Tensor x = s.w.Tensor(n);
  const ops::Tensor normed = s.w.Tensor(n);
  const ops::Tensor gate = s.w.Tensor(n);
  const ops::Tensor y = s.w.Tensor(n);
  float* scales = s.w.Floats(tokens);
  float* angles = s.w.Floats(int64_t{tokens} * head_size);
  s.Run(ops::RotaryAngles{{head_size, 50, 8, 1, 4, 32}, nullptr, 3, tokens, tokens, angles});
  s.Run(ops::LookUp{ids, table, x, tokens, width});
  s.Run(ops::RmsNorm{x, weight, normed, scales, tokens, width, 1e-3F});
  s.Run(ops::Rotate{normed, width, gate, width, angles, Direction::kForward, tokens, heads,
                    head_size});
  s.Run(ops::Multiply{gate, 1.5F, n});
  s.Run(ops::SwiGlu{gate, up, y, n});
  std::vector<int32_t> labels(tokens, width - 1);
  labels[0] = ops::kNoLabel;
  const ops::Scoring scoring = s.Score(y, tokens, width);
  s.Run(ops::SoftmaxCrossEntropy{scoring, s.w.Integers(labels), width});
  s.Run(ops::Rotate{up, width, dup, width, angles, Direction::kNone, tokens, heads, head_size});
  s.Run(ops::SwiGluBackward{scoring.outputs, gate, dup, n});
  s.Run(ops::Multiply{gate, 1.5F, n});
  s.Run(ops::Rotate{gate, width, y, width, angles, Direction::kBack, tokens, heads, head_size});
  s.Run(ops::RmsNormGradient{y, x, scales, dweight, tokens, width});
  s.Run(ops::RmsNormBackward{y, x, weight, scales, s.w.Tensor(n, -0.1, 0.1), true, tokens, width});
  s.Run(ops::RmsNormBackward{y, x, weight, scales, y, false, tokens, width});
  s.Run(ops::EmbedBackward{ids, y, dtable, tokens, width});
}

void GenerationOps(Script& s, ops::AttentionShape shape, int past) {
  const int width = shape.OutputWidth();
  const ops::Tensor y = s.w.Tensor(shape.Tokens() * width);
  ops::CachedAttention attention{
      shape, past, s.w.Tensor(shape.Tokens() * width),
      s.w.Tensor(int64_t{past + shape.length} * (shape.InputWidth() - width)), y};
  attention.scratch = s.w.Floats(Items(attention) * attention.ScratchOfQuery());
  s.Run(attention);
  s.Run(ops::MatrixVector{s.w.Tensor(int64_t{width} * past), s.w.Floats(past), y, s.w.Tensor(width),
                          y, width, past});
}

// With `document` above 0, each sequence holds documents of that many tokens.
void AttentionLayer(Script& s, ops::AttentionShape shape, float dropout, int document) {
  std::vector<int32_t> positions(shape.Tokens());
  for (int i = 0; document > 0 && i < shape.Tokens(); ++i)
    positions[i] = i % shape.length % document;
  const auto [qkv, dqkv] = s.Input(shape.Tokens() * shape.InputWidth(), 2);
  const ops::Attention forward{shape,
                               qkv,
                               s.w.Floats(shape.Tokens() * shape.OutputWidth()),
                               s.w.Floats(shape.Tokens() * shape.heads),
                               {dropout, 1, s.Pass()},
                               document > 0 ? s.w.Integers(positions) : nullptr};
  s.Run(forward);
  s.Run(ops::AttentionBackward{
      forward, s.Loss(forward.y, static_cast<int>(shape.Tokens()), shape.OutputWidth()), dqkv});
}

}  // namespace

void AddLayerCases(std::vector<Case>& table) {
  const auto add = [&](Suite suite, const char* name, auto layer, auto... arguments) {
    const auto build = [=](Workspace& workspace) {
      Script script(workspace);
      layer(script, arguments...);
      return script.program;
    };
    table.push_back(
        {name, suite == Suite::kConvolutions ? kConvolutionTolerance : 5e-5, build, suite});
  };
  const auto add_in_both_types = [&](const char* name, auto layer, auto... arguments) {
    add(Suite::kLayers, name, layer, arguments...);
    table.push_back(AtPrecision(Precision::kBf16, table.back()));
  };
  add(Suite::kProducts, "linear/5x7x4", LinearLayer, 5, 7, 4);
  add(Suite::kProducts, "linear/37x9x50", LinearLayer, 37, 9, 50);
  add(Suite::kProducts, "linear/70x3x2", LinearLayer, 70, 3, 2);
  add(Suite::kProducts, "gelu/8x8x16", GeluLayers, 8, 8, 16);
  add(Suite::kLayers, "sparse/logistic", SparseLayer, true);
  add(Suite::kLayers, "sparse/squared_error", SparseLayer, false);
  add(Suite::kLayers, "factors/0", FactorLayer, 0, false);
  add(Suite::kLayers, "factors/5", FactorLayer, 5, false);
  add(Suite::kLayers, "factors/16", FactorLayer, 16, false);
  add(Suite::kProducts, "factors/19_deep", FactorLayer, 19, true);
  add(Suite::kProducts, "factors/32_deep", FactorLayer, 32, true);
  for (const auto& [name, shape] :
       {std::pair{"convolution/3x3", ops::Convolution{{2, 5, 4, 1, 3, 1, 0}, 9}},
        {"convolution/3x3_stride_2", {{2, 6, 5, 16, 3, 2, 1}, 16}},
        {"convolution/1x1_stride_2", {{1, 4, 3, 5, 1, 2, 0}, 3}},
        {"convolution/7x7_stride_2", {{1, 9, 8, 3, 7, 2, 3}, 8}}}) {
    add(Suite::kConvolutions, name, ConvolutionLayer, shape);
  }
  // Widths that are multiples of 8 take a GPU's vector loads, and the others do not.
  add_in_both_types("element_wise/130x24", ElementWise, 130, 24);
  add_in_both_types("element_wise/67x19", ElementWise, 67, 19);
  add_in_both_types("pooling/2x2", Pooling, ops::Window{2, 5, 4, 19, 2, 2, 0});
  add_in_both_types("pooling/3x3_stride_2", Pooling, ops::Window{1, 6, 7, 3, 3, 2, 1});
  add_in_both_types("batch_norm/5x19", BatchNormLayer, 5, 19, true);
  add_in_both_types("batch_norm/150x3", BatchNormLayer, 150, 3, false);
  add_in_both_types("batch_norm/70x16", BatchNormLayer, 70, 16, true);
  add_in_both_types("tokens/2x3x21", TokenLayers, 2, 3, 21);
  add_in_both_types("tokens/1x2x75", TokenLayers, 1, 2, 75);
  add_in_both_types("tokens/2x3x264", TokenLayers, 2, 3, 264);
  add_in_both_types("llama/4x3x6", LlamaLayers, 4, 3, 6);
  add_in_both_types("llama/3x2x72", LlamaLayers, 3, 2, 72);
  add_in_both_types("generation/1_after_40", GenerationOps, ops::AttentionShape{1, 1, 4, 2, 40},
                    40);
  add_in_both_types("generation/3_after_5", GenerationOps, ops::AttentionShape{1, 3, 3, 1, 6}, 5);
  add(Suite::kAttention, "attention/1x3", AttentionLayer, ops::AttentionShape{1, 3, 1, 1, 2}, 0.0F,
      0);
  add(Suite::kAttention, "attention/2x7_grouped", AttentionLayer,
      ops::AttentionShape{2, 7, 4, 2, 3}, 0.0F, 0);
  add(Suite::kAttention, "attention/2x37_documents", AttentionLayer,
      ops::AttentionShape{2, 37, 2, 1, 3}, 0.0F, 17);
  add(Suite::kAttention, "attention/1x37_dropout", AttentionLayer,
      ops::AttentionShape{1, 37, 2, 1, 4}, 0.25F, 0);
}

}  // namespace tandem::conformance

// The inner loops, as a table of function pointers that each instruction set fills in.
//
// This header is included by code compiled for every instruction set. It must hold only plain
// data: an inline function here could be emitted with AVX and then be linked into the baseline.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sl::simd {

// ---- Rows of states ----

constexpr size_t kRotationBlock = 64;  // rotated rows are padded to a multiple of this
constexpr double kRotationGain = 8;    // the unnormalised rotation multiplies lengths by sqrt(64)

struct RowSummary {
  double largest;  // magnitude; NaN or infinite if any entry is
  uint32_t hash;   // equal for rows that compare equal, -0.0 included
};

template <class T>
struct RowOps {
  RowSummary (*summarise)(const T* row, size_t d);
  // out = Hadamard(row * scale - centre), block by block.
  void (*rotate)(const T* row, const T* centre, T scale, size_t d, float* out);
  // Sum of squared differences in float64, in NumPy's pairwise order on every instruction set.
  // float64 rows are multiplied by `scale` first.
  double (*squared_distance)(const T* a, const T* b, size_t d, double scale);
};

// ---- The nearest-neighbour filter ----

constexpr size_t kPanel = 64;  // queries scanned together, one in each lane
// Multiplying a bound by this covers the float32 rounding of the few operations that made it.
constexpr float kSlack = 1 + 0x1p-18f;
// Lowering both norms by this makes norm + norm - 2 dot a lower bound despite its own rounding.
constexpr double kNormMargin = 0x1p-20;
// Adding this share of both norms turns that lower bound into an upper one.
constexpr float kBoundWidth = 0x1p-18f;

// A row is approximated by step * (its integers).
struct Quantised {
  float step;
  float norm;   // squared length of the approximation, rounded down
  float error;  // upper bound on the distance from the approximation to the row
  int32_t sum;  // of the integers
};

struct Panel {
  alignas(64) float step[kPanel];
  alignas(64) float norm[kPanel];
  alignas(64) float error[kPanel];
  alignas(64) float bound[kPanel];   // upper bound on the distance to the nearest key so far
  alignas(64) int32_t rows[kPanel];  // of the queries, ascending. Spare lanes repeat the last
  const void* packed;
  size_t count;
};

// Which keys a scan writes for a query.
enum class Wanted {
  kNearestEarlier,  // each earlier one that may be the nearest. It tightens the bound
  kWithinGaps,      // each earlier one within the bound, which it raises to gaps[key] at each
  kWithinBound,     // each one within the bound
};

struct Keys {
  size_t begin, end;
  Wanted wanted;
  const float* gaps;
};

struct Hit {
  uint32_t key, lane;
  float lower;  // bound on the distance
};

struct Filter {
  size_t block_bytes;  // for kRotationBlock integers; 0 if this instruction set lacks the filter
  // Overwrites `rotated`.
  Quantised (*quantise)(float* rotated, size_t width, void* out);
  // Interleaves the `chosen` kPanel rows.
  void (*pack)(const void* rows, const int32_t* chosen, size_t width, void* packed);
  // Visits the keys from the last to the first. `hits` needs room for kPanel for each.
  size_t (*scan)(Panel& panel, const void* rows, const Quantised* info, size_t width, Keys keys,
                 Hit* hits);
};

// ---- Searching a kd-tree ----

constexpr size_t kLeafPoints = 16;  // searched together, one in each lane
constexpr size_t kWidestKdTree = 15;

// Numbers that vectors compare are kept as doubles. The left child is the next node.
struct KdNode {
  uint32_t first_leaf, end_leaf;
  uint32_t right, axis;
  double split;
  double component;  // of all its points, or -1
  double least_core;
};

// The last leaf may be filled up with copies of its last point.
struct KdView {
  const KdNode* nodes;
  const double* boxes;        // [nodes, lowest and highest, width]
  const double* coordinates;  // [leaves, width, kLeafPoints]
  // By point. A name is unique, and ranks points that tie.
  const double *copies, *cores, *components, *names;
  size_t points, width;
};

// Distances are squared, and summed as RowOps::squared_distance sums them.
struct KdOps {
  // Fills nearest [k, kLeafPoints] with the k least distances from each point of a leaf, ascending.
  // Returns how many distances that took.
  size_t (*nearest)(const KdView& tree, size_t leaf, size_t k, double* nearest);
  // An edge costs the largest of its distance and its two cores. For each point of a leaf, finds
  // the cheapest edge to another component that costs at most `costs`, and writes that cost and the
  // name of its other end. If there is none, the name is infinite.
  void (*cheapest_edges)(const KdView& tree, size_t leaf, double* costs, double* names);
};

// ---- Tree edit distance ----

// A column of the forest table holds kEditLanes nested forests of the row tree, against each of
// EditOps::nesting nested forests of the column tree.
constexpr size_t kEditLanes = 8;

// Consecutive columns. They hold forests of the column tree, each after a column of zeros.
struct Columns {
  uint32_t first, end;
};

struct EditColumn {
  uint32_t node;
  uint32_t back;     // the first cell of the last column before this node's subtree
  uint32_t nesting;  // how many of the column's forests hold this node; 0 for a column of zeros
};

template <class Cell>
struct EditRows {
  const Cell* subtree;  // by node
  const Cell *before, *above;
  Cell* out;  // may be `above`
  size_t lanes;
};

// One Zhang-Shasha row over each range of columns:
//   out[j] = max(above[j], out[j - 1], before[back] + subtree[node]).
// Lanes from `lanes` up, and forests from `nesting` up, are written as zero.
template <class Cell>
using EditRow = void (*)(const Columns* ranges, size_t count, const EditColumn* columns,
                         EditRows<Cell> rows);

struct EditOps {
  uint32_t nesting;  // a power of two, so that a column fills at least one vector
  EditRow<uint16_t> row16;
  EditRow<uint32_t> row32;
};

// ---- Aligning two strings of brackets ----

// The first string is cut into this many segments, one in each lane.
constexpr size_t kSegments = 64;
// A row of `gains` has a zero after it, which enters when the lanes are shifted by one.
constexpr size_t kGainsPitch = kSegments + 1;

// The kinds of symbols. Each is also what a symbol scores with one of its own label, or 2 if less.
constexpr uint8_t kOpening = 1;
constexpr uint8_t kClosing = 2;
constexpr uint8_t kLeaf = 4;

// One plane for each byte of a symbol.
struct Symbols {
  const uint8_t *kinds, *low_codes, *high_codes;
};

struct Alignment {
  Symbols down;    // [segment_length, kSegments]
  Symbols across;  // at step t, lane l meets the symbol at l - t
  size_t segment_length;
  uint8_t* rises;  // like `down`: how much each symbol adds to the best score. Starts as zeros
  uint8_t* gains;  // [steps, kGainsPitch]: how much a step adds at the far end of each segment
};

// Takes `count` steps from `first`. `direction` is 1, or -1 to align the strings from their ends.
using Align = void (*)(Alignment alignment, ptrdiff_t first, size_t count, ptrdiff_t direction);

// For the end of each segment, the first and last step after which `sums` is at least `least`.
struct Crossings {
  int32_t first[kSegments], last[kSegments];
};

// Step t adds forward[t] to `sums`, and takes away backward[t]. Both have kGainsPitch.
using FindCrossings = Crossings (*)(const int32_t* sums, const uint8_t* forward,
                                    const uint8_t* backward, int32_t steps, int32_t least);

// ---- Dot products ----

constexpr size_t kDotStep = 16;  // the width of the rows is a multiple of this
constexpr size_t kDotRows = 12;  // and their number of this

template <class T>
struct DotRows {
  const T* data;
  size_t count, pitch;
};

// Adds a[i] . b[j] to out[i * pitch + j]. If `a` and `b` are the same rows, it may leave out j > i.
// The order of the sums, and so their rounding, depends on the instruction set.
template <class T>
using AddDots = void (*)(DotRows<T> a, DotRows<T> b, size_t width, T* out, size_t pitch);

// ---- Edge scores ----

struct Skipped {
  int32_t a, b;  // nodes whose entries are not read; -1 for none
};

struct BestEdge {
  double score;
  int32_t head;
  bool invalid;  // the row holds NaN or +inf, which were passed over
};

// Among equal scores the latest head wins. 1 <= n < 2^24.
template <class T>
struct ScoreOps {
  BestEdge (*best_in_row)(const T* incoming, size_t n, Skipped skipped);
  // Offers the edges from `count` heads, from skipped.a on, to each column. Their rows lie `stride`
  // apart. Returns whether any is NaN or +inf.
  bool (*update_columns)(const T* outgoing, ptrdiff_t stride, size_t count, size_t n,
                         Skipped skipped, T* best, T* heads);
  // into = max(into - into_offset, row * scale - offset), passing over NaN in `row`.
  void (*absorb)(double* into, double into_offset, const T* row, double scale, double offset,
                 size_t n);
  // to[c * pitch + r] = from[r * stride + c], for a square of kTransposeTile rows.
  void (*transpose)(const T* from, ptrdiff_t stride, T* to, size_t pitch);
};

constexpr size_t kTransposeTile = 16;

// ---- Undirected and projective trees ----

// Prim's algorithm on n nodes. `costs` is NaN for a node in the tree, and +inf for one with no edge
// to it. `from` holds node numbers as T.
template <class T>
struct Frontier {
  T *costs, *from;
  size_t n;
};

struct Relaxed {
  double least;   // of the costs
  uint32_t hash;  // of the row. Over all rows of a symmetric matrix, these cancel by XOR
  bool invalid;   // some sign * weight is NaN or -inf
};

template <class T>
struct PrimOps {
  // Offers the edges of `node`, which cost sign * weights. On a tie the lower node wins.
  Relaxed (*relax)(const T* weights, T sign, int32_t node, Frontier<T> frontier);
  // The first place from `start` that holds `value`, or n.
  size_t (*find)(const T* values, T value, size_t start, size_t n);
};

// Rows of a table, `stride` apart.
struct Diagonal {
  const double* start;
  ptrdiff_t stride;
};

constexpr size_t kMaxPlusStep = 16;

// out[i] = the highest a[k][i] + b[k][i] for k below `terms`, and i below `count`, rounded up to at
// most a multiple of kMaxPlusStep.
using MaxPlus = void (*)(Diagonal a, Diagonal b, size_t terms, size_t count, double* out);

struct Kernels {
  RowOps<float> rows32;
  RowOps<double> rows64;
  Filter int8, int16;
  KdOps kd;
  EditOps edit;
  Align align;
  FindCrossings find_crossings;
  AddDots<float> add_dots32;
  AddDots<double> add_dots64;
  ScoreOps<float> scores32;
  ScoreOps<double> scores64;
  PrimOps<float> prim32;
  PrimOps<double> prim64;
  MaxPlus max_plus;
};

}  // namespace sl::simd

// CASQ (Ge et al., IEEE Cluster 2021): a value is sent as the id of its cluster, and decodes to the
// mean of the bucket that its position hashes to among that cluster's. See codec.h for what a
// format is.
#pragma once

#include "kernels/ops/clusters.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

// A block is
//
//   a byte for each cluster     how many buckets it has, 1 to 32
//   a byte                      the key of the hash
//   fp32 means                  of all the buckets, cluster by cluster
//   `bits` planes               plane p has bit p of each id, in 32-bit words
//
// An id is the cluster's rank by magnitude on its side of zero, then the sign. The hash is of the
// position modulo 32, so that a lane always meets the same buckets and nothing is gathered.
struct CasqFormat {
  static constexpr int kBlock = 4096;

  int bits;
  // In a full block, over all clusters.
  int buckets;
  bool pin;

  // Space that all lanes share.
  struct Scratch {
    Clusters clusters;
    uint8_t sizes[kMostClusters];
    // The sample, and then each id's sum in each lane, and then its bucket's mean there.
    float values[kMostClusters * kLanes];
    int32_t counts[kMostClusters * kLanes];
    // For the table: each cluster's total magnitude, and the sums and counts of one's buckets.
    float weights[kMostClusters];
    float bucket_sums[kLanes];
    int32_t bucket_counts[kLanes];
  };

  TANDEM_OP int Ids() const { return 1 << bits; }
  TANDEM_OP int Buckets(int n) const {
    return Min(Max(buckets * n / kBlock, Ids()), Ids() * kLanes);
  }
  TANDEM_OP int TableBytes(int n) const { return Ids() + 1 + 4 * Buckets(n); }
  TANDEM_OP static int PlaneBytes(int n) { return 4 * DivideUp(n, kLanes); }
  TANDEM_OP int64_t Bytes(int n) const { return TableBytes(n) + bits * PlaneBytes(n); }

  // A permutation of the lanes, cut into `size` runs.
  TANDEM_OP static int BucketOf(int lane, int key, int size) {
    return ((lane * (2 * (key >> 5) + 1) + key) & (kLanes - 1)) * size / kLanes;
  }

  // Buckets go where the values are large and many: by each cluster's total magnitude.
  TANDEM_OP void DealBuckets(int n, Scratch& scratch) const {
    float* weights = scratch.weights;
    for (int id = 0; id < Ids(); ++id) {
      weights[id] =
          fabsf(LaneSum(kLanes, [&](int lane) { return scratch.values[id * kLanes + lane]; }));
      scratch.sizes[id] = 1;
    }
    for (int spare = Buckets(n) - Ids(); spare > 0; --spare) {
      int neediest = 0;
      float most = -1;
      for (int id = 0; id < Ids(); ++id) {
        const float need = weights[id] / static_cast<float>(scratch.sizes[id]);
        if (scratch.sizes[id] == kLanes || need <= most) continue;
        neediest = id;
        most = need;
      }
      ++scratch.sizes[neediest];
    }
  }

  TANDEM_OP void WriteTable(int n, int key, Scratch& scratch, uint8_t* out) const {
    DealBuckets(n, scratch);
    out[Ids()] = static_cast<uint8_t>(key);
    uint8_t* means = out + Ids() + 1;
    for (int id = 0; id < Ids(); ++id) {
      const int size = out[id] = scratch.sizes[id];
      float* sums = scratch.bucket_sums;
      int32_t* counts = scratch.bucket_counts;
      for (int bucket = 0; bucket < size; ++bucket) {
        sums[bucket] = 0;
        counts[bucket] = 0;
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[BucketOf(lane, key, size)] += scratch.values[id * kLanes + lane];
        counts[BucketOf(lane, key, size)] += scratch.counts[id * kLanes + lane];
      }
      for (int bucket = 0; bucket < size; ++bucket, means += 4) {
        Store(means, sums[bucket] / static_cast<float>(Max(counts[bucket], 1)));
      }
    }
  }

  // Writes the block for at(0) to at(n - 1), and leaves them as they are.
  template <typename Lanes, typename At>
  TANDEM_OP void Write(At&& at, int n, uint32_t seed, Scratch& scratch, uint8_t* out) const {
    // One value from each of equal stretches.
    const int samples = Min(n, +kClusterSample);
    const int stretch = n / samples;
    ForRow<Lanes>(samples, [&](int i) TANDEM_INLINE_LAMBDA {
      scratch.values[i] =
          at(i * stretch + static_cast<int>(Uniform(seed, i) * static_cast<float>(stretch)));
    });
    FitClusters<Lanes>(scratch.values, samples, Ids(), pin, scratch.clusters);
    for (int id = 0; id < Ids(); ++id) {
      Lanes::Each(kLanes, [&](int lane) TANDEM_INLINE_LAMBDA {
        scratch.values[id * kLanes + lane] = 0;
        scratch.counts[id * kLanes + lane] = 0;
      });
    }
    uint8_t* word = out + TableBytes(n);
    for (int first = 0; first < n; first += kLanes, word += 4) {
      const auto row = [&](int lane) TANDEM_INLINE_LAMBDA { return at(first + lane); };
      typename Lanes::template PerLane<int32_t> ids = {};
      // A full row is a case of its own, so that it stays in registers.
      if (first + kLanes <= n) {
        AssignRow<Lanes>(row, kLanes, scratch, ids);
      } else {
        AssignRow<Lanes>(row, n - first, scratch, ids);
      }
      Lanes::StorePlanes(ids, bits, word, PlaneBytes(n));
    }
    Lanes::Once(
        [&]() TANDEM_INLINE_LAMBDA { WriteTable(n, static_cast<int>(seed & 0xff), scratch, out); });
  }

  // Finds the ids of a row, and adds its values to their lanes' sums.
  template <typename Lanes, typename Row, typename RowIds>
  TANDEM_OP void AssignRow(Row&& row, int count, Scratch& scratch, RowIds& ids) const {
    const float* bounds = scratch.clusters.bounds + Ids() / 2;
    Lanes::Each(count, [&](int lane) TANDEM_INLINE_LAMBDA { ids[lane] = row(lane) > 0 ? 1 : 0; });
    for (int rank = 1; rank < Ids() / 2; ++rank) {
      const float above = bounds[rank];
      const float below = bounds[-rank];
      Lanes::Each(count, [&](int lane) TANDEM_INLINE_LAMBDA {
        ids[lane] += (row(lane) > above ? 2 : 0) + (row(lane) <= below ? 2 : 0);
      });
    }
    Lanes::Each(count, [&](int lane) TANDEM_INLINE_LAMBDA {
      const int place = ids[lane] * kLanes + lane;
      scratch.values[place] += row(lane);
      ++scratch.counts[place];
    });
  }

  TANDEM_OP const uint8_t* MeansOf(const uint8_t* in, int id) const {
    int64_t first = 0;
    for (int before = 0; before < id; ++before) first += in[before];
    return in + Ids() + 1 + 4 * first;
  }

  TANDEM_OP static float Mean(const uint8_t* means, int lane, int key, int size) {
    return Load<float>(means + 4 * int64_t{BucketOf(lane, key, size)});
  }

  // One decoded value.
  TANDEM_OP float ValueAt(const uint8_t* in, int n, int i) const {
    int id = 0;
    for (int plane = 0; plane < bits; ++plane)
      id |= (in[TableBytes(n) + plane * PlaneBytes(n) + i / 8] >> i % 8 & 1) << plane;
    return Mean(MeansOf(in, id), i % kLanes, in[Ids()], in[id]);
  }

  // Picks among a lane's means by the planes' bits, from the last plane down.
  template <int Planes>
  TANDEM_OP static uint32_t Pick(const float* means, const uint32_t* words, int lane) {
    if constexpr (Planes == 0) {
      return BitsOf(means[lane]);
    } else {
      const auto upper =
          static_cast<uint32_t>(static_cast<int32_t>(words[Planes - 1] << (31 - lane)) >> 31);
      return (Pick<Planes - 1>(means + (kLanes << (Planes - 1)), words, lane) & upper) |
             (Pick<Planes - 1>(means, words, lane) & ~upper);
    }
  }

  template <typename Lanes, int Planes>
  TANDEM_OP void AddRows(const uint8_t* in, int n, const float* __restrict means,
                         float* __restrict out) const {
    const uint8_t* word = in + TableBytes(n);
    for (int first = 0; first < n; first += kLanes, word += 4) {
      uint32_t words[Planes];
      for (int plane = 0; plane < Planes; ++plane)
        words[plane] = Load<uint32_t>(word + plane * PlaneBytes(n));
      Lanes::Each(Min(n - first, kLanes), [&](int lane) TANDEM_INLINE_LAMBDA {
        out[first + lane] += FloatOf(Pick<Planes>(means, words, lane));
      });
    }
  }

  template <typename Lanes>
  TANDEM_OP void DecodeAddWith(const uint8_t* in, int n, float scale, Scratch& scratch,
                               float* out) const {
    for (int id = 0; id < Ids(); ++id) {
      const uint8_t* means = MeansOf(in, id);
      const int key = in[Ids()];
      const int size = in[id];
      Lanes::Each(kLanes, [&](int lane) TANDEM_INLINE_LAMBDA {
        scratch.values[id * kLanes + lane] = scale * Mean(means, lane, key, size);
      });
    }
    if (bits == 1) AddRows<Lanes, 1>(in, n, scratch.values, out);
    if (bits == 2) AddRows<Lanes, 2>(in, n, scratch.values, out);
    if (bits == 3) AddRows<Lanes, 3>(in, n, scratch.values, out);
    if (bits == 4) AddRows<Lanes, 4>(in, n, scratch.values, out);
  }

  template <typename Lanes>
  TANDEM_OP void EncodeWith(float* values, int n, uint32_t seed, Scratch& scratch,
                            uint8_t* out) const {
    Write<Lanes>([=](int i) TANDEM_INLINE_LAMBDA { return values[i]; }, n, seed, scratch, out);
    DecodeAddWith<Lanes>(out, n, -1, scratch, values);
  }

  TANDEM_OP void Encode(float* values, int n, uint32_t seed, uint8_t* out) const {
    Scratch scratch;
    EncodeWith<SerialLanes>(values, n, seed, scratch, out);
  }

  TANDEM_OP void DecodeAdd(const uint8_t* in, int n, float scale, float* out) const {
    Scratch scratch;
    DecodeAddWith<SerialLanes>(in, n, scale, scratch, out);
  }

  TANDEM_OP bool Valid(const uint8_t* in, int n) const {
    int total = 0;
    bool valid = true;
    for (int id = 0; id < Ids(); ++id) {
      valid = valid && in[id] >= 1 && in[id] <= kLanes;
      total += in[id];
    }
    for (int64_t i = 0; i < Buckets(n); ++i)
      valid = valid && IsFinite(Load<float>(in + Ids() + 1 + 4 * i));
    return valid && total == Buckets(n);
  }
};

}  // namespace tandem::ops

// The body of reconstruct.cc, for vectors `V` of any number of 128-bit lanes. It is included once for each width,
// with the attribute TARGET, and with OP(name) as that width's intrinsic.

constexpr int kShorts = sizeof(V) / 2;

TARGET FEEDLINE_INLINE V load(const void* at) {
  V value;
  std::memcpy(&value, at, sizeof value);
  return value;
}
TARGET FEEDLINE_INLINE V shorts(int value) { return OP(set1_epi16)(int16_t(value)); }
TARGET FEEDLINE_INLINE V weighted(V pairs, int a, int b) {
  return OP(madd_epi16)(pairs, OP(set1_epi32)(int((a & 0xFFFF) | unsigned(b) << 16)));
}

// Half of the one-dimensional transform of Loeffler, Ligtenberg and Moschytz, with 13-bit constants. Its inputs are
// interleaved pairs of frequencies. The odd part is multiplied out, which integers allow without changing a bit.
template <int Shift>
TARGET FEEDLINE_INLINE void half_pass(V f04, V f26, V f13, V f57, V* out) {
  const V rounding = OP(set1_epi32)(1 << (Shift - 1));
  const V sum = OP(add_epi32)(weighted(f04, 8192, 8192), rounding);
  const V difference = OP(add_epi32)(weighted(f04, 8192, -8192), rounding);
  const V outer = weighted(f26, 10703, 4433), inner = weighted(f26, 4433, -10704);
  const V even[4] = {OP(add_epi32)(sum, outer), OP(add_epi32)(difference, inner), OP(sub_epi32)(difference, inner),
                     OP(sub_epi32)(sum, outer)};
  constexpr int kOdd[4][4] = {
      {11363, 9633, 6437, 2260}, {9633, -2259, -11362, -6436}, {6437, -11362, 2261, 9633}, {2260, -6436, 9633, -11363}};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const V odd = OP(add_epi32)(weighted(f13, kOdd[i][0], kOdd[i][1]), weighted(f57, kOdd[i][2], kOdd[i][3]));
    out[i] = OP(srai_epi32)(OP(add_epi32)(even[i], odd), Shift);
    out[7 - i] = OP(srai_epi32)(OP(sub_epi32)(even[i], odd), Shift);
  }
}

template <int Shift>
TARGET FEEDLINE_INLINE void pass(V* v) {
  V low[8], high[8];
  half_pass<Shift>(OP(unpacklo_epi16)(v[0], v[4]), OP(unpacklo_epi16)(v[2], v[6]), OP(unpacklo_epi16)(v[1], v[3]),
                   OP(unpacklo_epi16)(v[5], v[7]), low);
  half_pass<Shift>(OP(unpackhi_epi16)(v[0], v[4]), OP(unpackhi_epi16)(v[2], v[6]), OP(unpackhi_epi16)(v[1], v[3]),
                   OP(unpackhi_epi16)(v[5], v[7]), high);
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) v[i] = OP(packs_epi32)(low[i], high[i]);
}

// Three perfect shuffles transpose the 8 by 8 values of each lane.
TARGET FEEDLINE_INLINE void transpose(V* v) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    V mixed[8];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      mixed[2 * i] = OP(unpacklo_epi16)(v[i], v[i + 4]), mixed[2 * i + 1] = OP(unpackhi_epi16)(v[i], v[i + 4]);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) v[i] = mixed[i];
  }
}

// Each lane takes one block.
TARGET bool inverse_dct(Quad& quad, const Quad& steps, uint8_t* out, size_t stride) {
  V seen{}, seen_between{};
  for (int block = 0; block < 4; block += kShorts / 8, out += kShorts) {
    V v[8];
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row) {
      v[row] = OP(mullo_epi16)(load(quad.at[row][block]), load(steps.at[row][block]));
      *reinterpret_cast<V*>(quad.at[row][block]) = V{};
      seen |= OP(abs_epi16)(v[row]);
    }
    pass<11>(v);
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row) seen_between |= OP(abs_epi16)(v[row]);
    transpose(v);
    pass<18>(v);
    // Now v[x] is a column. They become rows as bytes, which takes half the steps.
    const V c02 = OP(packs_epi16)(v[0], v[2]), c13 = OP(packs_epi16)(v[1], v[3]);
    const V c46 = OP(packs_epi16)(v[4], v[6]), c57 = OP(packs_epi16)(v[5], v[7]);
    const V c01 = OP(unpacklo_epi8)(c02, c13), c23 = OP(unpackhi_epi8)(c02, c13);
    const V c45 = OP(unpacklo_epi8)(c46, c57), c67 = OP(unpackhi_epi8)(c46, c57);
    const V left[2] = {OP(unpacklo_epi16)(c01, c23), OP(unpackhi_epi16)(c01, c23)};
    const V right[2] = {OP(unpacklo_epi16)(c45, c67), OP(unpackhi_epi16)(c45, c67)};
    const V middle = OP(set1_epi8)(-128);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      uint8_t* rows = out + 4 * half * stride;
      store_halves(OP(unpacklo_epi32)(left[half], right[half]) ^ middle, rows, rows + stride);
      store_halves(OP(unpackhi_epi32)(left[half], right[half]) ^ middle, rows + 2 * stride, rows + 3 * stride);
    }
  }
  return is_zero(OP(srli_epi16)(seen, 13) | OP(srli_epi16)(seen_between, 14));
}

TARGET FEEDLINE_INLINE V thrice(V value) { return OP(add_epi16)(value, OP(add_epi16)(value, value)); }

TARGET void upsample(const uint8_t* near, const uint8_t* far, int count, uint8_t* out) {
  const V bias_left = shorts(far ? 8 : 4), bias_right = shorts(far ? 7 : 8);
  if (!far) far = near;
  for (int x = 0; x < count; x += kShorts) {
    V sums[3];
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) sums[i] = OP(add_epi16)(thrice(widened(near + x + i - 1)), widened(far + x + i - 1));
    const V centre = thrice(sums[1]);
    const V left = OP(srli_epi16)(OP(add_epi16)(OP(add_epi16)(centre, sums[0]), bias_left), 4);
    const V right = OP(srli_epi16)(OP(add_epi16)(OP(add_epi16)(centre, sums[2]), bias_right), 4);
    const V both = left | OP(slli_epi16)(right, 8);
    std::memcpy(out + 2 * x, &both, sizeof both);
  }
}

// libjpeg's 16-bit fractions. For red and blue these 15-bit ones give the same result for all 256 values.
TARGET void to_rgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, int count, uint8_t* out) {
  // A lane's 8 pixels are 16 bytes and 8 more, picked from (red, green) and (blue, blue).
  const V first_rg = lanes(_mm_setr_epi8(0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5));
  const V first_b = lanes(_mm_setr_epi8(-1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1));
  const V rest_rg = lanes(_mm_setr_epi8(13, -1, 6, 14, -1, 7, 15, -1, -1, -1, -1, -1, -1, -1, -1, -1));
  const V rest_b = lanes(_mm_setr_epi8(-1, 5, -1, -1, 6, -1, -1, 7, -1, -1, -1, -1, -1, -1, -1, -1));
  const V half = OP(set1_epi32)(1 << 15);
  for (int x = 0; x < count; x += kShorts) {
    const V luma = widened(y + x);
    const V b = OP(sub_epi16)(widened(cb + x), shorts(128)), r = OP(sub_epi16)(widened(cr + x), shorts(128));
    const V red = OP(add_epi16)(OP(add_epi16)(luma, r), OP(mulhrs_epi16)(r, shorts(13173)));
    const V blue = OP(add_epi16)(OP(add_epi16)(luma, OP(add_epi16)(b, b)), OP(mulhrs_epi16)(b, shorts(-7471)));
    const V low = OP(srai_epi32)(OP(add_epi32)(weighted(OP(unpacklo_epi16)(b, r), -22554, 18734), half), 16);
    const V high = OP(srai_epi32)(OP(add_epi32)(weighted(OP(unpackhi_epi16)(b, r), -22554, 18734), half), 16);
    const V green = OP(add_epi16)(OP(sub_epi16)(luma, r), OP(packs_epi32)(low, high));
    const V rg = OP(packus_epi16)(red, green), bb = OP(packus_epi16)(blue, blue);
    const V first = OP(shuffle_epi8)(rg, first_rg) | OP(shuffle_epi8)(bb, first_b);
    const V rest = OP(shuffle_epi8)(rg, rest_rg) | OP(shuffle_epi8)(bb, rest_b);
    if (x + kShorts <= count) {
      store_pixels(first, rest, out + 3 * x);
    } else {
      uint8_t last[3 * kShorts];
      store_pixels(first, rest, last);
      std::memcpy(out + 3 * x, last, 3 * (count - x));
    }
  }
}

constexpr Reconstruction kKernels{inverse_dct, upsample, to_rgb};

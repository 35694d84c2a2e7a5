#include "npy.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>

#include "base/elements.hpp"
#include "base/file.hpp"
#include "failure.hpp"

namespace rowjit::tools {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kDataAlignment = 64;
// A float array's header is some 100 bytes. The margin lets a long structured one be named as such.
constexpr std::size_t kMaxHeaderBytes = std::size_t{16} << 20;
constexpr std::size_t kFirstReadBytes = std::size_t{1} << 20;

/// Fewer than `count` bytes only at the end of the file. Memory follows what the file holds, not
/// what its header claims.
Bytes read_up_to(const File& file, std::size_t count) {
  struct stat status = {};
  const bool sized = fstat(file.descriptor(), &status) == 0 && S_ISREG(status.st_mode);
  const std::size_t first = std::max<std::size_t>(sized ? status.st_size : 0, kFirstReadBytes);
  Bytes bytes;
  std::size_t filled = 0;
  while (filled < count) {
    if (filled == bytes.size()) bytes.resize(std::min(count, std::max(first, 2 * filled)));
    const ssize_t got = read(file.descriptor(), bytes.data() + filled, bytes.size() - filled);
    if (got == 0) break;
    if (got > 0) {
      filled += got;
    } else if (errno != EINTR) {
      fail_with_errno("cannot read");
    }
  }
  bytes.resize(filled);
  return bytes;
}

std::string read_text(const File& file, std::size_t count) {
  const Bytes bytes = read_up_to(file, count);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string read_header_part(const File& file, std::size_t count) {
  std::string text = read_text(file, count);
  if (text.size() < count) fail("truncated: the file ends inside its header");
  return text;
}

void check_magic(std::string_view start) {
  if (start == kMagic) return;
  if (start.empty()) fail("expected a .npy file, got an empty one");
  if (kMagic.starts_with(start)) fail("truncated: the file ends inside its header");
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) {
    fail(
        "expected a .npy file, got a zip archive such as .npz or .pt; unzip an .npz, which holds "
        "one .npy for each array, or use np.save");
  }
  if (start.starts_with("\x1f\x8b")) fail("expected a .npy file, got gzip data; gunzip it first");
  fail("expected a .npy file as np.save writes it, got something else");
}

NpyHeader read_header(const File& file, Contents contents) {
  check_magic(read_text(file, kMagic.size()));
  const std::string version = read_header_part(file, 2);
  const int major = static_cast<unsigned char>(version[0]);
  const int minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    fail("expected .npy format 1.0, 2.0 or 3.0, got {}.{}", major, minor);
  }
  std::size_t length = 0;
  int shift = 0;
  for (const char byte : read_header_part(file, major == 1 ? 2 : 4)) {
    length |= std::size_t{static_cast<unsigned char>(byte)} << shift;
    shift += 8;
  }
  if (length > kMaxHeaderBytes) fail("damaged header: it claims to be {} bytes long", length);
  return parse_npy_header(read_header_part(file, length), contents);
}

double element(const Array& array, std::size_t index) {
  const DType dtype = array.header.dtype;
  return load_element(dtype, array.data.data() + index * size_of(dtype));
}

}  // namespace

Tensor Array::view() {
  Dims strides;
  if (header.fortran_order) {
    std::int64_t stride = 1;
    for (const std::int64_t size : header.shape) {
      strides.push_back(stride);
      stride *= size;
    }
  }
  return {data.data(), header.dtype, header.shape, strides};
}

Array make_array(DType dtype, const Dims& shape) {
  const NpyHeader header = {.dtype = dtype, .shape = shape};
  return {header, Bytes(data_bytes(header))};
}

Array convert(const Array& array, DType dtype) {
  Array result = make_array(dtype, array.header.shape);
  result.header.fortran_order = array.header.fortran_order;
  const std::size_t size = size_of(dtype);
  for (std::size_t i = 0; i < result.data.size() / size; ++i) {
    const double wide = element(array, i);
    const auto narrow = static_cast<float>(wide);
    if (dtype == DType::f32 && std::isinf(narrow) && !std::isinf(wide)) {
      fail("holds {}, which float32 cannot; save the data as float64 too", wide);
    }
    const void* const from = dtype == DType::f32 ? static_cast<const void*>(&narrow) : &wide;
    std::memcpy(result.data.data() + i * size, from, size);
  }
  return result;
}

Array read_npy(const std::string& path, Contents contents) {
  const File file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY), "cannot open");
  if (isatty(file.descriptor())) fail("expected a .npy file, got a terminal");
  const NpyHeader header = read_header(file, contents);
  const std::size_t expected = data_bytes(header);
  Array array = {header, read_up_to(file, expected)};
  if (array.data.size() < expected) {
    fail("truncated: expected {} bytes of data for {}, got {}", expected, describe(header),
         array.data.size());
  }
  if (const std::string rest = read_text(file, kMagic.size()); !rest.empty()) {
    fail("trailing data after the {} bytes of {}{}", expected, describe(header),
         rest == kMagic ? ": a second array; save each to a file of its own" : "");
  }

  if (header.foreign_byte_order) {
    const std::int64_t size = size_of(header.dtype);
    for (auto at = array.data.begin(); at != array.data.end(); at += size) {
      std::reverse(at, at + size);
    }
    array.header.foreign_byte_order = false;
  }
  return array;
}

// Format 1.0: with at most eight axes the header is far below its limit of 65,535 bytes.
std::string npy_preamble(const Array& array) {
  std::string header = format_npy_header(array.header);
  const std::size_t unpadded = kMagic.size() + 4 + header.size() + 1;
  header.append((kDataAlignment - unpadded % kDataAlignment) % kDataAlignment, ' ');
  header += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() & 255),
                                          static_cast<char>(header.size() >> 8)};
  return std::string(kMagic) + version_and_length + header;
}

}  // namespace rowjit::tools

// Allocations, copies and memsets. Copies take all host memory to be pageable.
#include <cstring>

#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

uint64_t total_bytes() { return static_cast<uint64_t>(driver().config.memory_mib) << 20; }
uint64_t free_bytes(int device) {
  return total_bytes() - std::min(total_bytes(), driver().machine.memory.live_bytes(device));
}

Buffer& make_buffer(std::size_t bytes, int device) {
  require(bytes > 0, "an allocation of no bytes");
  require(bytes <= std::min(free_bytes(device), AddressSpace::kLargestAllocation),
          "the device has too little memory left", CUDA_ERROR_OUT_OF_MEMORY);
  const std::shared_ptr<Allocation> allocation = driver().machine.memory.allocate(bytes, device);
  ++driver().counts.allocations;
  return driver().buffers[allocation->address] = {allocation};
}

void release(Allocation& allocation) {
  driver().machine.memory.release(allocation);
  driver().buffers.erase(allocation.address);
}

Buffer& buffer_to_free(CUdeviceptr address) {
  const auto found = driver().buffers.find(address);
  require(
      found != driver().buffers.end() && !found->second.release_queued && !found->second.on_host,
      "the address is not that of a live allocation");
  return found->second;
}

void allocate(CUdeviceptr* address, std::size_t bytes) {
  Context& context = current_context();
  forbid_during_capture();
  CUdeviceptr& result = output(address);
  Buffer& buffer = make_buffer(bytes, context.device);
  buffer.context = &context;
  result = buffer.allocation->address;
}

/// The reference says only that this may wait for work in flight. Here it does not, so a kernel
/// that was to use the memory faults.
void free_now(CUdeviceptr address) {
  current_context();
  forbid_during_capture();
  ++driver().counts.synchronizations;
  if (address == 0) return;
  const Buffer buffer = buffer_to_free(address);
  // A queued copy or memset is a fault only where the reference rules that wait out.
  buffer.allocation->usable = buffer.context != nullptr;
  if (!buffer.in_graph) release(*buffer.allocation);
}

/// The host uses the simulated bytes themselves, so its accesses are not checked. Kernels reach
/// them at another address, as on a device without unified addressing.
void allocate_on_host(void** pointer, std::size_t bytes, unsigned flags) {
  Context& context = current_context();
  forbid_during_capture();
  void*& result = output(pointer);
  if ((flags & ~unsigned{CU_MEMHOSTALLOC_DEVICEMAP}) != 0)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the flags are not simulated");
  Buffer& buffer = make_buffer(bytes, context.device);
  buffer.context = &context;
  buffer.on_host = true;
  buffer.mapped = flags != 0;
  const Region& region = buffer.allocation->region;
  region.mark_written(0, bytes);
  result = std::memset(region.data(), 0xff, bytes);
}

uint64_t host_offset(const Buffer& buffer, const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) -
         reinterpret_cast<uintptr_t>(buffer.allocation->region.data());
}

Buffer host_buffer_at(const void* pointer) {
  for (const auto& [address, buffer] : driver().buffers) {
    if (buffer.on_host && host_offset(buffer, pointer) < buffer.allocation->region.end())
      return buffer;
  }
  refuse(CUDA_ERROR_INVALID_VALUE, "the pointer is not into a live allocation on the host");
}

void get_mapped_address(CUdeviceptr* address, void* pointer, unsigned flags) {
  current_context();
  const Buffer buffer = host_buffer_at(pointer);
  require(flags == 0 && buffer.mapped, "the flags must be 0, and the memory mapped");
  output(address) = buffer.allocation->address + host_offset(buffer, pointer);
}

/// Like free_now(), it does not wait for work in flight.
void free_on_host(void* pointer) {
  current_context();
  forbid_during_capture();
  ++driver().counts.synchronizations;
  const Buffer buffer = host_buffer_at(pointer);
  require(host_offset(buffer, pointer) == 0, "the pointer is not the start of its allocation");
  release(*buffer.allocation);
}

std::shared_ptr<Stream> stream_for_pool(CUstream handle) {
  std::shared_ptr<Stream> stream = stream_for_work(handle);
  require(driver().config.memory_pools != 0, "the device has no memory pools",
          CUDA_ERROR_NOT_SUPPORTED);
  if (stream->capture) {
    stream->capture->graph->has_memory_nodes = true;
  } else {
    forbid_during_capture();
  }
  return stream;
}

/// Keeps the addresses of a graph's allocation for as long as the graph or an instance lives.
struct Reservation {
  explicit Reservation(std::shared_ptr<Allocation> reserved) : allocation(std::move(reserved)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    const auto found = driver().buffers.find(allocation->address);
    if (found != driver().buffers.end()) found->second.in_graph = false;
    if (!allocation->usable) release(*allocation);
  }

  std::shared_ptr<Allocation> allocation;
};

void allocate_in_order(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  const std::shared_ptr<Stream> stream = stream_for_pool(handle);
  output(address) = 0;
  if (bytes == 0) return;
  Buffer& buffer = make_buffer(bytes, stream->context->device);
  const std::shared_ptr<Allocation> allocation = buffer.allocation;
  allocation->usable = false;
  *address = allocation->address;
  buffer.in_graph = stream->capture != nullptr;
  if (!buffer.in_graph) return submit(stream, [allocation] { allocation->usable = true; });
  submit(stream, [reservation = std::make_shared<Reservation>(allocation)] {
    Allocation& reserved = *reservation->allocation;
    if (reserved.usable)
      throw Fault(Fault::kOther, "a graph runs again before its memory is freed");
    reserved.usable = true;
    reserved.region.forget_contents();
  });
}

void free_in_order(CUdeviceptr address, CUstream handle) {
  const std::shared_ptr<Stream> stream = stream_for_pool(handle);
  if (address == 0) return;
  Buffer& buffer = buffer_to_free(address);
  require(buffer.in_graph || !stream->capture, "a graph can free only what a graph allocated");
  buffer.release_queued = stream->capture || !buffer.in_graph;
  submit(stream, [allocation = buffer.allocation] {
    if (!allocation->usable) {
      throw Fault(Fault::kIllegalAddress, "stream-ordered memory is freed before it is allocated");
    }
    allocation->usable = false;
    const auto found = driver().buffers.find(allocation->address);
    if (found != driver().buffers.end() && !found->second.in_graph) release(*allocation);
  });
}

void get_memory_info(std::size_t* available, std::size_t* total) {
  const uint64_t bytes = free_bytes(current_context().device);
  if (available != nullptr) *available = bytes;
  if (total != nullptr) *total = total_bytes();
}

struct Span {
  std::shared_ptr<Allocation> allocation;
  uint64_t offset;

  /// When the work runs.
  const Region& region() const {
    if (allocation->usable) return allocation->region;
    throw Fault(
        Fault::kIllegalAddress,
        "copy or memset of stream-ordered memory before it is allocated or after it is freed");
  }
};

std::optional<Span> find_span(CUdeviceptr address, std::size_t bytes) {
  const std::shared_ptr<Allocation> allocation = driver().machine.memory.find_near(address);
  if (!allocation) return std::nullopt;
  const uint64_t offset = address - allocation->address;
  const uint64_t size = allocation->region.end();
  if (offset > size || bytes > size - offset) return std::nullopt;
  return Span{allocation, offset};
}

Span span_at(CUdeviceptr address, std::size_t bytes) {
  const std::optional<Span> span = find_span(address, bytes);
  if (!span)
    refuse(CUDA_ERROR_INVALID_VALUE,
           join(bytes, " bytes at ", Hex{address}, " are not within an allocation"));
  return *span;
}

void upload_async(CUdeviceptr to, const void* from, std::size_t bytes, CUstream handle) {
  const std::shared_ptr<Stream> stream = stream_for_work(handle);
  if (bytes == 0) return;
  require(from != nullptr, "a null pointer");
  // A graph reads the host's memory each time it runs; otherwise that is staged at once.
  const auto* first = static_cast<const uint8_t*>(from);
  const Span target = span_at(to, bytes);
  std::vector<uint8_t> copy(first, stream->capture ? first : first + bytes);
  submit(stream, [target, first, bytes, staged = std::move(copy)] {
    std::memcpy(target.region().data() + target.offset, staged.empty() ? first : staged.data(),
                bytes);
    target.region().mark_written(target.offset, bytes);
  });
}

std::shared_ptr<Stream> stream_for_blocking_copy() {
  std::shared_ptr<Stream> stream = stream_for_work(nullptr);
  forbid_if_capturing(*stream);
  forbid_during_capture();
  return stream;
}

void finish(const std::shared_ptr<Stream>& stream) {
  ++driver().counts.synchronizations;
  wait_until(end_of(stream));
  check_usable(*stream->context);
}

/// As the reference says, this returns once the bytes are staged: a stream that does not
/// synchronize with the default one may not see them yet.
void upload(CUdeviceptr to, const void* from, std::size_t bytes) {
  const std::shared_ptr<Stream> stream = stream_for_blocking_copy();
  submit(stream, nullptr);
  finish(stream);
  upload_async(to, from, bytes, nullptr);
}

void download_async(void* to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  const std::shared_ptr<Stream> stream = stream_for_work(handle);
  if (bytes == 0) return;
  require(to != nullptr, "a null pointer");
  submit(stream, [source = span_at(from, bytes), to, bytes] {
    source.region().read(source.offset, bytes, static_cast<uint8_t*>(to));
  });
}

void download(void* to, CUdeviceptr from, std::size_t bytes) {
  const std::shared_ptr<Stream> stream = stream_for_blocking_copy();
  download_async(to, from, bytes, nullptr);
  finish(stream);
}

void copy_async(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  const std::shared_ptr<Stream> stream = stream_for_work(handle);
  if (bytes == 0) return;
  require(to - from >= bytes && from - to >= bytes, "the two ranges overlap");
  submit(stream, [target = span_at(to, bytes), source = span_at(from, bytes), bytes] {
    target.region().copy_from(target.offset, source.region(), source.offset, bytes);
  });
}

void copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  copy_async(to, from, bytes, nullptr);
}

template <class T>
void fill(CUdeviceptr to, T value, std::size_t count, CUstream handle) {
  const std::shared_ptr<Stream> stream = stream_for_work(handle);
  if (count == 0) return;
  require(to % sizeof(T) == 0 && count <= SIZE_MAX / sizeof(T), "misaligned, or too long");
  submit(stream, [target = span_at(to, count * sizeof(T)), value, count] {
    std::fill_n(reinterpret_cast<T*>(target.region().data() + target.offset), count, value);
    target.region().mark_written(target.offset, count * sizeof(T));
  });
}

void fill_bytes_async(CUdeviceptr to, uint8_t value, std::size_t count, CUstream handle) {
  fill(to, value, count, handle);
}
void fill_words_async(CUdeviceptr to, uint32_t value, std::size_t count, CUstream handle) {
  fill(to, value, count, handle);
}
void fill_bytes(CUdeviceptr to, uint8_t value, std::size_t count) {
  fill(to, value, count, nullptr);
}
void fill_words(CUdeviceptr to, uint32_t value, std::size_t count) {
  fill(to, value, count, nullptr);
}

/// An address that is not the device's gets default values, and no error.
void get_pointer_attributes(unsigned count, CUpointer_attribute* attributes, void** results,
                            CUdeviceptr address) {
  require(count > 0 && attributes != nullptr && results != nullptr, "no attributes");
  const std::optional<Span> span = find_span(address, 1);
  const Buffer* buffer = span ? &driver().buffers.at(span->allocation->address) : nullptr;
  for (unsigned i = 0; i < count; ++i) {
    const auto give = [&]<class T>(T value) { output(static_cast<T*>(results[i])) = value; };
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        give(buffer == nullptr ? 0U
             : buffer->on_host ? unsigned{CU_MEMORYTYPE_HOST}
                               : unsigned{CU_MEMORYTYPE_DEVICE});
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        give(span ? span->allocation->device : CU_DEVICE_INVALID);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        give(0U);
        break;
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        give(buffer != nullptr && buffer->context != nullptr ? buffer->context->handle : nullptr);
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        give(span ? address : 0);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        if (span) give(address - span->offset);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        if (span) give(std::size_t{span->allocation->region.end()});
        break;
      default:
        refuse(CUDA_ERROR_NOT_SUPPORTED, "the attribute is not simulated");
    }
  }
}

}  // namespace

void release_buffers(const Context& context) {
  std::erase_if(driver().buffers, [&](const auto& entry) {
    if (entry.second.context != &context) return false;
    driver().machine.memory.release(*entry.second.allocation);
    return true;
  });
}

STAND_IN_ENTRY(cuMemAlloc, _v2, 3020, allocate)
STAND_IN_ENTRY(cuMemFree, _v2, 3020, free_now)
STAND_IN_ENTRY(cuMemHostAlloc, , 2020, allocate_on_host)
STAND_IN_ENTRY(cuMemHostGetDevicePointer, _v2, 3020, get_mapped_address)
STAND_IN_ENTRY(cuMemFreeHost, , 2000, free_on_host)
STAND_IN_ENTRY(cuMemAllocAsync, , 11020, allocate_in_order)
STAND_IN_ENTRY(cuMemFreeAsync, , 11020, free_in_order)
STAND_IN_ENTRY(cuMemGetInfo, _v2, 3020, get_memory_info)
STAND_IN_ENTRY(cuMemcpyHtoD, _v2, 3020, upload)
STAND_IN_ENTRY(cuMemcpyDtoH, _v2, 3020, download)
STAND_IN_ENTRY(cuMemcpyDtoD, _v2, 3020, copy)
STAND_IN_ENTRY(cuMemcpyHtoDAsync, _v2, 3020, upload_async)
STAND_IN_ENTRY(cuMemcpyDtoHAsync, _v2, 3020, download_async)
STAND_IN_ENTRY(cuMemcpyDtoDAsync, _v2, 3020, copy_async)
STAND_IN_ENTRY(cuMemsetD8, _v2, 3020, fill_bytes)
STAND_IN_ENTRY(cuMemsetD32, _v2, 3020, fill_words)
STAND_IN_ENTRY(cuMemsetD8Async, , 3020, fill_bytes_async)
STAND_IN_ENTRY(cuMemsetD32Async, , 3020, fill_words_async)
STAND_IN_ENTRY(cuPointerGetAttributes, , 7000, get_pointer_attributes)

}  // namespace rowjit::stand_in

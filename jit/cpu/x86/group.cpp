// Scalar code with fixed registers, so it goes straight to Xbyak. Unless few keys are new, whether
// one is cannot be predicted, so both cases run the same instructions.
#include "jit/cpu/group.hpp"

#include <xbyak/xbyak.h>

#include "ir/interpret/key_hash.hpp"
#include "jit/cpu/x86/emit.hpp"

namespace rowjit::jit::cpu::x86 {
namespace {

using ir::NodeId;
using ir::Opcode;
using Xbyak::Label;
using Xbyak::Reg64;

// Keys between a prefetch and its use: about as many misses as a core keeps in flight.
constexpr int kAhead = 24;
// The keys and their numbers are prefetched too: the processor's own prefetch stops at each page.
constexpr int kStreamAhead = 256;

class KeyEmitter : Xbyak::CodeGenerator {
 public:
  KeyEmitter(const GroupStage& group, std::vector<std::uint8_t>& buffer)
      : CodeGenerator(buffer.size(), buffer.data()),
        group_(group),
        key_bytes_(static_cast<int>(size_of(numbered_dtype(group)))),
        number_bytes_(number_bytes(group)) {
    setDefaultJmpNEAR(true);
  }

  std::size_t emit(KeyFunction function) {
    for (const Reg64& reg : saved_) push(reg);
    push(rsi);
    mov(next_, field(offsetof(KeyArguments, keys)));
    mov(end_, field(offsetof(KeyArguments, end)));
    mov(table_, field(offsetof(KeyArguments, table)));
    mov(slots_, field(offsetof(KeyArguments, slots)));
    mov(distinct_, field(offsetof(KeyArguments, distinct)));
    mov(fresh_, field(offsetof(KeyArguments, count)));
    inc(fresh_);
    mov(numbers_, field(offsetof(KeyArguments, numbers)));
    mov(mask_, field(offsetof(KeyArguments, number_mask)));
    mov(seed_, field(offsetof(KeyArguments, seed)));

    Label failed, stopped;
    if (function == kSparseIndex) note_first_positions();
    // The last keys have none ahead of them.
    const int ahead = function == kHashTwiceAhead                    ? 2
                      : function == kHashAhead || function == kIndex ? 1
                                                                     : 0;
    if (ahead > 0) loop(function, ahead, failed, stopped);
    loop(function, 0, failed, stopped);
    L(stopped);
    xor_(eax, eax);
    Label leave;
    jmp(leave);
    L(failed);
    mov(eax, 1);
    L(leave);
    pop(rsi);
    mov(ptr[rsi + offsetof(KeyResult, failed)], rax);
    dec(fresh_);
    mov(ptr[rsi + offsetof(KeyResult, count)], fresh_);
    mov(ptr[rsi + offsetof(KeyResult, stop)], next_);
    for (auto reg = saved_.rbegin(); reg != saved_.rend(); ++reg) pop(*reg);
    vzeroupper();
    ret();
    return getSize();
  }

 private:
  Xbyak::Address field(std::size_t offset) { return qword[rdi + offset]; }
  [[nodiscard]] static Xbyak::Reg sized(const Reg64& reg, int bytes) {
    return reg.changeBit(8 * bytes);
  }

  void load_key(const Reg64& to, const Xbyak::RegExp& key) {
    key_bytes_ == 4 ? movsxd(to, dword[key]) : mov(to, qword[key]);
  }

  // From the last key to the first, so the least position stays. It leaves position_ at 0.
  void note_first_positions() {
    Label top;
    mov(first_number_, numbers_);
    mov(position_, end_);
    sub(position_, next_);
    shr(position_, key_bytes_ == 4 ? 2 : 3);
    L(top);
    dec(position_);
    mov(rcx, position_);
    sub(rcx, kAhead);
    cmovb(rcx, position_);
    load_key(rcx, next_ + rcx * key_bytes_);
    prefetcht0(ptr[table_ + rcx * 2]);
    load_key(key_, next_ + position_ * key_bytes_);
    cmp(key_, slots_);
    cmovae(key_, slots_);
    mov(ptr[table_ + key_ * 2], position_.cvt16());
    test(position_, position_);
    jnz(top);
  }

  void loop(KeyFunction function, int ahead, const Label& failed, const Label& stopped) {
    const bool hashes = function < kIndex,
               looks_first = function == kHashSeen || function == kIndexSeen;
    Label top, condition, numbered, dropped, collision, probe, unseen;
    const auto find = [&] {
      // It stays if the key is new, and is overwritten if not.
      mov(ptr[distinct_ + fresh_ * key_bytes_ - key_bytes_], sized(key_, key_bytes_));
      if (hashes) return find_by_hash(probe, collision);
      function == kSparseIndex ? find_by_position() : find_by_index();
    };
    mov(end_, field(offsetof(KeyArguments, end)));
    if (ahead > 0) sub(end_, ahead * kAhead * key_bytes_);
    jmp(condition);

    L(dropped);
    mov(rax, -1);
    jmp(numbered);
    if (looks_first) {
      L(unseen);
      find();
      jmp(numbered);
    }
    if (hashes) {
      L(collision);
      inc(rcx);
      xor_(eax, eax);
      cmp(rcx, slots_);
      cmove(rcx, rax);
      jmp(probe);
    }

    nop(-getSize() % 32);
    L(top);
    if (ahead > 0) prefetch(function, ahead);
    load_key(key_, next_);
    if (group_.of_keys) jump_if(false, group_.of_keys->holds, failed);
    jump_if(false, group_.keep, dropped);
    if (!hashes) {
      cmp(key_, slots_);
      jae(stopped);
    }
    looks_first ? look_up(hashes, unseen) : find();
    L(numbered);
    mov(ptr[numbers_], sized(rax, number_bytes_));
    add(numbers_, number_bytes_);
    if (function == kSparseIndex) inc(position_);
    add(next_, key_bytes_);
    L(condition);
    cmp(next_, end_);
    jb(top);
  }

  // Leaves the key's number in rax, if its own slot has that. It stores nothing, so no key waits
  // for the one before it.
  void look_up(bool hashes, const Label& unseen) {
    if (hashes) {
      mov(rcx, key_);
      hash(false);
    }
    mov(eax, dword[table_ + (hashes ? rcx : key_) * 4]);
    if (hashes) and_(eax, mask_.cvt32());
    sub(eax, 1);
    jb(unseen);
    if (!hashes) return;
    cmp(ptr[distinct_ + rax * key_bytes_], sized(key_, key_bytes_));
    jne(unseen);
  }

  // These three count a new key, and leave the key's number in rax.
  void find_by_index() {
    mov(eax, dword[table_ + key_ * 4]);
    cmp(eax, 1);
    cmovb(eax, fresh_.cvt32());
    adc(fresh_, 0);
    mov(dword[table_ + key_ * 4], eax);
    dec(rax);
  }

  // A key that is not new has the number of its first position.
  void find_by_position() {
    movzx(ecx, word[table_ + key_ * 2]);
    mov(eax, dword[first_number_ + rcx * number_bytes_]);
    lea(rdx, ptr[fresh_ - 1]);
    cmp(rcx, position_);
    cmovae(eax, edx);
    sbb(fresh_, -1);
  }

  // Linear probing. The tag spares most collisions a look at the key.
  void find_by_hash(Label& probe, const Label& collision) {
    mov(rcx, key_);
    hash(true);
    L(probe);
    mov(eax, dword[table_ + rcx * 4]);
    xor_(eax, edx);
    lea(rsi, ptr[distinct_ + rax * key_bytes_ - key_bytes_]);
    cmp(eax, edx);
    cmove(eax, fresh_.cvt32());  // An empty slot matches, with the key itself to compare.
    cmove(rsi, next_);
    cmp(eax, mask_.cvt32());
    ja(collision);
    cmp(ptr[rsi], sized(key_, key_bytes_));
    jne(collision);
    lea(esi, ptr[rax + rdx]);
    cmp(dword[table_ + rcx * 4], 1);
    adc(fresh_, 0);
    mov(dword[table_ + rcx * 4], esi);
    dec(rax);
  }

  // From the key in rcx to its slot there, and its tag in edx. The seed is a factor, as a CRC is
  // linear: keys that collide in it do so from any initial value. Without the CRC or the product
  // after it, keys at some strides would crowd together under some seeds.
  void hash(bool with_tag) {
    imul(rcx, seed_);
    xor_(edx, edx);
    crc32(rdx, rcx);
    imul(edx, edx, static_cast<std::int32_t>(ir::kGoldenMultiplier >> 32));
    imul(rdx, slots_);
    mov(rcx, rdx);
    shr(rcx, 32);
    if (!with_tag) return;
    or_(edx, mask_.cvt32());
    xor_(edx, mask_.cvt32());
  }

  void prefetch(KeyFunction function, int ahead) {
    prefetcht1(ptr[next_ + kStreamAhead * key_bytes_]);
    prefetcht1(ptr[numbers_ + kStreamAhead * number_bytes_]);
    load_key(rcx, next_ + ahead * kAhead * key_bytes_);
    if (function != kIndex) hash(false);
    prefetcht0(ptr[table_ + rcx * 4]);
    if (ahead == 1) return;
    load_key(rcx, next_ + kAhead * key_bytes_);
    hash(false);
    mov(eax, dword[table_ + rcx * 4]);
    and_(eax, mask_.cvt32());
    prefetcht0(ptr[distinct_ + rax * key_bytes_ - key_bytes_]);
  }

  /// Jumps if the condition has that value.
  void jump_if(bool value, NodeId id, const Label& target) {
    const ir::Node& node = group_.program[id];
    const auto [a, b, unused] = node.args;
    if (node.opcode == Opcode::kNot) return jump_if(!value, a, target);
    if (node.opcode == Opcode::kAnd || node.opcode == Opcode::kOr) {
      const bool decisive = node.opcode == Opcode::kOr;
      Label skip;
      jump_if(decisive, a, value == decisive ? target : skip);
      jump_if(value, b, target);
      return L(skip);
    }
    if (a == b) return value == (node.opcode == Opcode::kIntEqual) ? jmp(target) : void();
    if (!is_key(a)) mov(rax, integer(a));
    const Reg64 left = is_key(a) ? key_ : rax;
    is_key(b) ? cmp(left, key_) : cmp(left, integer(b));
    if (node.opcode == Opcode::kIntEqual) return value ? je(target) : jne(target);
    value ? jl(target) : jge(target);
  }

  [[nodiscard]] bool is_key(NodeId id) const { return group_.program[id].varies != 0; }
  Xbyak::Address integer(NodeId id) {
    return field(offsetof(KeyArguments, integers) + 8 * group_.slot_of(id));
  }

  const GroupStage& group_;
  int key_bytes_, number_bytes_;
  Reg64 next_ = r8, end_ = r9, table_ = r10, slots_ = r11, distinct_ = rbx;
  Reg64 fresh_ = rbp;  // What the slot of the next new key gets: the count plus one.
  Reg64 numbers_ = r12, mask_ = r13, seed_ = r14, key_ = r15;
  Reg64 position_ = mask_, first_number_ = seed_;  // kSparseIndex has no hash.
  std::array<Reg64, 6> saved_ = {rbx, rbp, r12, r13, r14, r15};
};

}  // namespace

std::vector<FunctionCode> emit_group(const GroupStage& group, std::vector<std::uint8_t>& code) {
  std::vector<FunctionCode> functions;
  std::vector<std::uint8_t> buffer(2048 + 256 * group.program.nodes.size());
  for (int function = kHash; function <= (group.bounded ? kSparseIndex : kHashSeen); ++function) {
    const std::size_t size = KeyEmitter(group, buffer).emit(static_cast<KeyFunction>(function));
    const std::size_t start = padded(std::ssize(code));
    code.resize(start);
    code.insert(code.end(), buffer.data(), buffer.data() + size);
    functions.push_back({start, start, code.size()});
  }
  return functions;
}

}  // namespace rowjit::jit::cpu::x86

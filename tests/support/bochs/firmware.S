// Firmware for the emulated PC: reset vector -> long mode -> call one function per request.
// The function runs at its host address; every page it touches is fetched from the host on
// first use. The host reads and writes the disk image while the debugger has the CPU stopped.
#include "protocol.h"

#define ROM(label) (0xf0000 + (label - start))
#define HIGH 0xffff800000000000  // physical memory is mapped here, out of user-space's way

// Physical addresses.
#define PML4 0x1000
#define PDPT 0x2000
#define PD 0x3000
#define IDT 0x4000
#define TSS 0x5000
#define MAIL 0x6000
#define NEXT_FRAME 0x6200
#define PAGE_COUNT 0x6208
#define TRAP_STACK 0x9000
#define PAGE_LIST 0x10000   // where the page-table entry of each fetched page is
#define CALL_STACK 0x400000 // grows down to 1 MiB
#define FRAMES 0x400000

.macro outb_to port, value
    mov dx, \port
    mov al, \value
    out dx, al
.endm

    .intel_syntax noprefix
    .code16
start:
    cli
    mov dword ptr [PML4], PDPT + 3           // identity map, dropped at the first call
    mov dword ptr [PML4 + 256 * 8], PDPT + 3
    mov dword ptr [PDPT], PD + 3
    mov di, PD
    mov eax, 0x83                            // 2 MiB pages
1:  mov [di], eax
    add eax, 0x200000
    add di, 8
    cmp di, PD + 4096
    jne 1b
    lgdt cs:[gdt_low - start]
    mov eax, 0x40620                         // PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
    mov cr4, eax
    mov eax, PML4
    mov cr3, eax
    mov ecx, 0xc0000080
    rdmsr
    or eax, 0x100                            // EFER.LME
    wrmsr
    mov eax, 0x80010033                      // PG, WP, NE, ET, MP, PE
    mov cr0, eax
    .byte 0x66, 0xea                         // far jump with a 32-bit offset
    .long ROM(long_mode)
    .word 8

    .code64
long_mode:
    movabs rax, HIGH + ROM(high_half)
    jmp rax
high_half:
    movabs rbp, HIGH
    lgdt [rip + gdt_high]
    lidt [rip + idt_high]
    lea rax, [rbp + TRAP_STACK]              // IST1: traps must not clobber the red zone
    mov [rbp + TSS + 36], rax
    mov ax, 16
    ltr ax
    lea rdi, [rbp + IDT]
    lea rsi, [rip + stubs]
    mov ecx, 32
1:  mov [rdi + 4], rsi                       // offset bits 16..63 land in bytes 6..11
    mov [rdi], si
    mov dword ptr [rdi + 2], 0x8e010008      // interrupt gate, IST1, selector 8
    add rdi, 16
    add rsi, 16
    loop 1b
    xor ecx, ecx
    xor edx, edx
    mov eax, 0xe7                            // x87, SSE, AVX, opmask, ZMM_Hi256, Hi16_ZMM
    xsetbv
    lea rsp, [rbp + TRAP_STACK]

// Report to the host, then run the call it asks for.
next_call:
    call exchange
    cmp qword ptr [rbp + MAIL + MAIL_COMMAND], COMMAND_CALL
    je start_call
    cmp qword ptr [rbp + MAIL + MAIL_COMMAND], COMMAND_CALL_WITH_PAGES
    jne next_call
1:  bsf r8, [rbp + MAIL + MAIL_STALE]
    jz run_call
    btr [rbp + MAIL + MAIL_STALE], r8
    mov rdi, [rbp + PAGE_LIST + r8 * 8]
    mov rdi, [rbp + rdi]
    and rdi, -4096
    add rdi, rbp
    lea ebx, [r8 * 8 + 8]
    mov r9d, 8
    call disk_read
    jmp 1b
start_call:
    lea rdi, [rbp + PML4]
    mov ecx, 256
    xor eax, eax
    rep stosq                                // forget every user-space mapping
    mov qword ptr [rbp + NEXT_FRAME], FRAMES
    mov qword ptr [rbp + PAGE_COUNT], 0
run_call:
    mov eax, PML4
    mov cr3, rax
    lea rsp, [rbp + CALL_STACK]
    lea rbx, [rbp + MAIL]
    ldmxcsr [rbx + MAIL_MXCSR]
    mov rdi, [rbx + MAIL_ARGUMENTS]
    mov rsi, [rbx + MAIL_ARGUMENTS + 8]
    mov rdx, [rbx + MAIL_ARGUMENTS + 16]
    mov rcx, [rbx + MAIL_ARGUMENTS + 24]
    call [rbx + MAIL_ADDRESS]
    movabs rbp, HIGH
    lea rsp, [rbp + TRAP_STACK]
    mov qword ptr [rbp + MAIL + MAIL_STATUS], STATUS_RETURNED
    xor r8d, r8d
1:  cmp r8, [rbp + PAGE_COUNT]               // send back the pages that were written
    je next_call
    mov rsi, [rbp + PAGE_LIST + r8 * 8]
    inc r8
    btr qword ptr [rbp + rsi], 6             // dirty bit
    jnc 1b
    mov rsi, [rbp + rsi]
    and rsi, -4096
    add rsi, rbp
    lea ebx, [r8 * 8]
    mov r9d, 8
    call disk_write
    jmp 1b

    .balign 16
// One 16-byte entry for each exception, so that all reach `trap` with the same stack.
stubs:
    .set vector, 0
    .rept 32
    .balign 16
    .if ((1 << vector) & 0x60227d00) == 0    // vectors without an error code
    push 0
    .endif
    push vector
    jmp trap
    .set vector, vector + 1
    .endr

// Reports an exception. The host answers with a page to map, or with the next call.
trap:
    .irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10
    push \r
    .endr
    cld
    movabs rbp, HIGH
    lea rsi, [rsp + 80]
    lea rdi, [rbp + MAIL + MAIL_STATUS]
    mov ecx, 3
    rep movsq                                // vector, error code, rip
    mov r10, cr2
    mov [rbp + MAIL + MAIL_ADDRESS], r10
    call exchange
    cmp qword ptr [rbp + MAIL + MAIL_COMMAND], COMMAND_CALL
    je start_call                            // the host abandoned the faulting call
    mov r8d, PML4
    mov r9d, 39
1:  mov rax, r10                             // walk the tables, allocating what is missing
    mov ecx, r9d
    shr rax, cl
    and eax, 511
    lea r8, [r8 + rax * 8]
    cmp qword ptr [rbp + r8], 0
    jne 2f
    mov rdi, [rbp + NEXT_FRAME]
    add qword ptr [rbp + NEXT_FRAME], 4096
    lea rax, [rdi + 3]
    mov [rbp + r8], rax
    add rdi, rbp
    cmp r9d, 12
    je 3f
    mov ecx, 512
    xor eax, eax
    rep stosq
2:  mov r8, [rbp + r8]
    and r8, -4096
    sub r9d, 9
    jmp 1b
3:  cmp qword ptr [rbp + MAIL + MAIL_COMMAND], COMMAND_MAP_WRITABLE
    je 4f
    and qword ptr [rbp + r8], ~2
4:  mov rbx, [rbp + PAGE_COUNT]
    mov [rbp + PAGE_LIST + rbx * 8], r8
    inc rbx
    mov [rbp + PAGE_COUNT], rbx
    shl ebx, 3
    mov r9d, 8
    call disk_read
    .irp r, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
    pop \r
    .endr
    add rsp, 16
    iretq

// Writes the mailbox to sector 0, stops in the debugger, reads the host's answer.
exchange:
    xor ebx, ebx
    lea rsi, [rbp + MAIL]
    mov r9d, 1
    call disk_write
    xchg bx, bx                              // the "magic breakpoint" of Bochs
    lea rdi, [rbp + MAIL]
    mov r9d, 1                               // and fall through

// ATA PIO transfers of r9d sectors at LBA ebx, to [rdi] or from [rsi].
disk_read:
    mov cl, 0x20
    call disk_command
1:  call disk_ready
    rep insd
    dec r9d
    jnz 1b
    ret
disk_write:
    mov cl, 0x30
    call disk_command
1:  call disk_ready
    rep outsd
    dec r9d
    jnz 1b
    ret
disk_command:
    outb_to 0x1f6, 0xe0
    outb_to 0x1f2, r9b
    outb_to 0x1f3, bl
    outb_to 0x1f4, bh
    mov eax, ebx
    shr eax, 16
    inc dx
    out dx, al
    outb_to 0x1f7, cl
    ret
disk_ready:
    mov dx, 0x1f7
1:  in al, dx
    and al, 0x88
    cmp al, 0x08
    jne 1b
    mov dx, 0x1f0
    mov ecx, 128
    ret

    .balign 8
gdt:
    .quad 0, 0x00209b0000000000              // null, 64-bit code
    .quad 0x0000890000000067 + (TSS << 16), HIGH >> 32
gdt_low:
    .word 31
    .long ROM(gdt)
gdt_high:
    .word 31
    .quad HIGH + ROM(gdt)
idt_high:
    .word 511
    .quad HIGH + IDT

    .org 0xfff0
    .byte 0xea                               // reset vector: jmp f000:0000
    .word 0, 0xf000
    .org 0x10000

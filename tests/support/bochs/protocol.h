// What the host and the firmware agree on. These are macros because the assembler reads them too.
//
// The two talk through a disk image. Its first sector is the mailbox, and its 4 KiB block n + 1
// carries the n-th page fetched since the last COMMAND_CALL.
#pragma once

// Offsets of the 64-bit words in the mailbox. A trap copies the vector, the error code and rip
// from its stack in one move, so those three stay together.
#define MAIL_COMMAND 0
#define MAIL_STATUS 8  // STATUS_RETURNED or an exception vector
#define MAIL_ERROR_CODE 16
#define MAIL_RIP 24
#define MAIL_ADDRESS 32  // The function to call; after a trap, the faulting address
#define MAIL_MXCSR 40
#define MAIL_ARGUMENTS 48  // Four words
#define MAIL_STALE 80      // Bit n: the n-th page must be read again

#define STATUS_RETURNED 256

#define COMMAND_CALL 1
#define COMMAND_MAP_READ_ONLY 2
#define COMMAND_MAP_WRITABLE 3
#define COMMAND_CALL_WITH_PAGES 4  // Keeps the pages of the last call, which must have returned

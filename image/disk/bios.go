package disk

// biosNotice is the MBR's code on amd64. A legacy BIOS loads it at 0x7c00; it prints the text that
// follows it and halts.
const biosNotice = "" +
	"\x31\xc0" + //           xor  ax, ax
	"\x8e\xd8" + //           mov  ds, ax
	"\xfc" + //               cld
	"\xbe\x1a\x7c" + //       mov  si, text
	"\xac" + //         next: lodsb
	"\x84\xc0" + //           test al, al
	"\x74\x09" + //           jz   halt
	"\xb4\x0e" + //           mov  ah, 0x0e
	"\xbb\x07\x00" + //       mov  bx, 7
	"\xcd\x10" + //           int  0x10
	"\xeb\xf2" + //           jmp  next
	"\xfb" + //         halt: sti
	"\xf4" + //               hlt
	"\xeb\xfc" + //           jmp  halt
	"\r\nkiln: this disk needs UEFI, and the machine started it from a legacy BIOS.\r\n" +
	"Switch the firmware to UEFI, with Secure Boot off.\r\n" +
	"On Proxmox, set the BIOS to OVMF, with no pre-enrolled keys.\r\n\x00"

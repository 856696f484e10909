# What code for the MSVC target expects of Microsoft's C runtime, and MinGW's lacks.
        .globl __chkstk, ___chkstk_ms, _fltused, "??_7type_info@@6B@", __wrap_GetAdaptersAddresses
        .text

# Reads each page of a new frame of %rax bytes in turn, so that none skips the stack's guard page.
__chkstk:
___chkstk_ms:
        push %rax
        push %rcx
        lea 24(%rsp), %rcx
1:      sub $4096, %rax
        jb 2f
        sub $4096, %rcx
        test %rcx, (%rcx)
        jmp 1b
2:      pop %rcx
        pop %rax
        ret

# Clears GAA_FLAG_INCLUDE_PREFIX, with which Wine 10 fails for IPv6. kindlb reads no field that needs it.
__wrap_GetAdaptersAddresses:
        and $~0x10, %edx
        jmp __real_GetAdaptersAddresses

        .data
_fltused:
"??_7type_info@@6B@":
        .quad 0

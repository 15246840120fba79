//! Whether this process may use Intel's matrix registers.
#![allow(unsafe_code)]

/// Linux saves them only for a process that has asked, so this asks.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub fn is_granted() -> bool {
    /// `AMX-TILE` and `AMX-INT8`, in `edx` of leaf 7.
    const FEATURES: u32 = 3 << 24;
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    static GRANTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::arch::x86_64::__cpuid_count(7, 0).edx & FEATURES == FEATURES
            // SAFETY: this request takes no pointer, and only makes the frames of later signals larger.
            && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
    });
    *GRANTED
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
pub fn is_granted() -> bool {
    false
}

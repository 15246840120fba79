//! Machine code in memory that can run it. No thread can ever both write and run a page.
#![allow(unsafe_code)]

use std::io;

#[cfg(not(all(target_os = "macos", target_arch = "aarch64")))]
pub(crate) struct Pages(memmap2::Mmap);

#[cfg(not(all(target_os = "macos", target_arch = "aarch64")))]
impl Pages {
    pub fn holding(code: &[u8]) -> io::Result<Self> {
        let mut pages = memmap2::MmapMut::map_anon(code.len())?;
        pages.copy_from_slice(code);
        let pages = pages.make_exec()?;
        #[cfg(all(unix, target_arch = "aarch64"))]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *const u8, end: *const u8);
            }
            let range = pages.as_ptr_range();
            // SAFETY: the range is mapped. Arm's instruction cache does not follow stores on its own.
            unsafe { __clear_cache(range.start, range.end) };
        }
        Ok(Self(pages))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Apple's processors want `MAP_JIT`, which each thread sees as either writable or executable.
#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
pub(crate) struct Pages {
    start: usize,
    length: usize,
}

#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
impl Pages {
    pub fn holding(code: &[u8]) -> io::Result<Self> {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *mut libc::c_void, length: usize);
        }
        let (length, rights) = (code.len(), libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
        let kind = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_JIT;
        // SAFETY: the mapping is new and long enough, and this thread runs no generated code while it may write.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), length.max(1), rights, kind, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::pthread_jit_write_protect_np(0);
            std::ptr::copy_nonoverlapping(code.as_ptr(), start.cast(), length);
            libc::pthread_jit_write_protect_np(1);
            sys_icache_invalidate(start, length);
            Ok(Self { start: start as usize, length })
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes stay mapped and unchanged until the drop.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, self.length) }
    }
}

#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole of the mapping, and whatever calls into it has kept it alive.
        unsafe { libc::munmap(self.start as *mut libc::c_void, self.length.max(1)) };
    }
}

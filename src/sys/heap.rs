//! Controls glibc's memory allocator. With any other C library, these functions do nothing.

/// Configures the allocator for a program in which one thread frees what another has allocated.
///
/// With a single arena, the reader thread reuses the memory that the writer thread frees, and no
/// thread reserves 64 MiB of address space. The thresholds keep buffers of up to 2 MiB in that
/// arena, because mapping fresh pages for each long record would cost more than copying the record.
pub(super) fn tune_allocator() {
    // SAFETY: `mallopt` takes no pointers. It is not thread-safe, but this function runs at
    // start-up, before any other thread exists.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Returns the heap's unused pages to the operating system.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` is thread-safe, and releases only memory that has already been freed.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

//! Controls glibc's memory allocator. With any other C library, these functions do nothing.

/// Configures glibc's allocator for leaky, where the writer thread frees the buffers that the
/// reader thread has allocated.
///
/// By default, glibc gives each thread its own heap, called an arena, and each arena reserves 64
/// MiB of address space. leaky uses one shared arena, so that the reader reuses the memory that the
/// writer frees.
///
/// Buffers of up to 2 MiB come from the heap and not from `mmap`. Mapping fresh pages for each long
/// record would cost more than copying the record.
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

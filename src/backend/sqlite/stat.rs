//! A file's identity and length, as cheaply as each platform gives them.

pub use self::platform::{Parent, stat};

/// A device and an inode. While a file is open, no other can have them.
pub type Identity = (u64, u64);

#[cfg(target_os = "linux")]
mod platform {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags, makedev, open, statx};

    use super::Identity;

    /// The folder of the database, held open so that a look inside need not walk its whole path.
    pub struct Parent(OwnedFd, usize);

    impl Parent {
        pub fn of(file: &Path) -> io::Result<Self> {
            let folder = open(file.parent().unwrap_or(file), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            Ok(Self(folder, file.as_os_str().len() - file.file_name().unwrap_or_default().len()))
        }

        /// Takes the full path of something inside the folder.
        pub fn stat(&self, path: &Path) -> io::Result<(Identity, u64)> {
            stat_at(&self.0, &path.as_os_str().as_bytes()[self.1..])
        }
    }

    pub fn stat(path: &Path) -> io::Result<(Identity, u64)> {
        stat_at(CWD, path.as_os_str().as_bytes())
    }

    /// Asks for no times. On recent kernels that would make the next write dirty the inode, and
    /// its sync half as slow again.
    fn stat_at(folder: impl AsFd, path: &[u8]) -> io::Result<(Identity, u64)> {
        let found = statx(folder, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE)?;
        Ok(((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino), found.stx_size))
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::path::Path;

    use super::Identity;

    pub struct Parent;

    impl Parent {
        pub fn of(_: &Path) -> io::Result<Self> {
            Ok(Self)
        }

        pub fn stat(&self, path: &Path) -> io::Result<(Identity, u64)> {
            stat(path)
        }
    }

    pub fn stat(path: &Path) -> io::Result<(Identity, u64)> {
        let found = path.metadata()?;
        #[cfg(unix)]
        let identity = {
            use std::os::unix::fs::MetadataExt;
            (found.dev(), found.ino())
        };
        // Windows does not let a file that SQLite has open be deleted or moved.
        #[cfg(not(unix))]
        let identity = (0, 0);
        Ok((identity, found.len()))
    }
}

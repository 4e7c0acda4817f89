//! The architecture and the operating system that code is for.

use std::env::consts;
use std::fmt;
use std::str::FromStr;

use tenon_tensor::Architecture;

/// An architecture and an operating system. It is parsed from one of the [`TRIPLES`](Self::TRIPLES).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    /// Both are spelt as in [`std::env::consts`].
    architecture: &'static str,
    system: &'static str,
}

/// A name that is not among [`Platform::TRIPLES`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a platform; there are {known}", known = Platform::TRIPLES.join(", "))]
pub struct UnknownPlatform(String);

impl Platform {
    /// The one that this program runs on.
    pub const HOST: Platform = Platform { architecture: consts::ARCH, system: consts::OS };

    /// The names of the platforms, as Rust has them. Code uses no C library, so those that differ only
    /// in that are one platform.
    pub const TRIPLES: &[&str] = &[
        "aarch64-unknown-linux-gnu",
        "aarch64-unknown-linux-musl",
        "aarch64-apple-darwin",
        "x86_64-unknown-linux-gnu",
        "x86_64-unknown-linux-musl",
        "x86_64-apple-darwin",
        "x86_64-pc-windows-gnu",
        "x86_64-pc-windows-msvc",
    ];

    /// Its family of processors.
    pub fn architecture(self) -> Architecture {
        match self.architecture {
            "x86_64" => Architecture::X86_64,
            "aarch64" => Architecture::Aarch64,
            _ => Architecture::Other,
        }
    }

    /// Its first name among the [`TRIPLES`](Self::TRIPLES). Only the host may have none.
    pub fn triple(self) -> Option<&'static str> {
        Self::TRIPLES.iter().copied().find(|triple| triple.parse() == Ok(self))
    }
}

impl Default for Platform {
    fn default() -> Self {
        Self::HOST
    }
}

impl FromStr for Platform {
    type Err = UnknownPlatform;

    fn from_str(name: &str) -> Result<Self, UnknownPlatform> {
        let triple = Self::TRIPLES.iter().find(|&&triple| triple == name);
        match triple.map(|triple| triple.split('-').collect::<Vec<_>>()).as_deref() {
            Some(&[architecture, _, "darwin"]) => Ok(Self { architecture, system: "macos" }),
            Some(&[architecture, _, system, _]) => Ok(Self { architecture, system }),
            _ => Err(UnknownPlatform(name.to_owned())),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.architecture, self.system)
    }
}

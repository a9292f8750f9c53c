//! A function in a stack, and the place in its source.

use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Frame {
    pub(crate) name: String,
    pub(crate) kernel: bool,
    /// The compiler merged this function into the frame outside it.
    pub(crate) inlined: bool,
    /// The path of the file that holds the code.
    pub(crate) binary: Option<Rc<str>>,
    /// Where in the function the thread is: for a caller, at the call.
    pub(crate) file: Option<Rc<str>>,
    pub(crate) line: Option<u32>,
    pub(crate) role: Role,
    pub(crate) origin: Option<Rc<Origin>>,
}

/// Whose code a frame is. The earlier ones are those that a user would sooner recognise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Role {
    /// The program's, in a language that a runtime compiles or interprets.
    Script,
    /// That language's standard library.
    ScriptLibrary,
    /// The program's, or that of a library which it chose.
    Own,
    /// The same, without a name.
    Nameless,
    /// The runtime's, but compiled into the program from headers, generics or a static library.
    Support,
    /// In a shared library of the runtime, such as the C library.
    Runtime,
    Kernel,
    /// No code: it says something about the stack.
    #[default]
    Note,
    /// No code: it ends one thread's part of a critical path.
    Remark,
}

impl Role {
    pub(crate) fn is_the_programs(self) -> bool {
        self <= Self::Nameless
    }

    pub(crate) fn is_script(self) -> bool {
        self <= Self::ScriptLibrary
    }
}

/// What tells a function from others of its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Origin {
    /// A C++ function's name for the linker, which has its parameters.
    pub(crate) mangled: Option<&'static [u8]>,
    /// Where a function is defined that other files cannot see.
    pub(crate) home: Option<Rc<str>>,
}

impl Frame {
    pub(crate) fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Such as `[libz.so.1+0x3f20]` or `[truncated]`.
    pub(crate) fn is_nameless(&self) -> bool {
        self.name.starts_with('[')
    }

    pub(crate) fn is_in_c_library(&self) -> bool {
        let starts = ["libc.", "libc-", "libpthread", "ld-musl"];
        (self.library()).is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    /// Every wait ends in these, so they say nothing of a kernel thread's.
    pub(crate) fn is_in_the_scheduler(&self) -> bool {
        let parts = ["schedule", "finish_task_switch", "bit_wait", "wait_on_bit"];
        self.kernel && parts.iter().any(|part| self.name.contains(part))
    }

    pub(crate) fn is_in_python(&self) -> bool {
        let name = self.library().unwrap_or_default();
        let version = name.trim_start_matches("lib").strip_prefix("python");
        version.is_some_and(|rest| rest.is_empty() || rest.starts_with(['2', '3']))
    }

    pub(crate) fn is_in_go_runtime(&self) -> bool {
        matches!(
            &*self.name,
            "runtime.mstart" | "runtime.mcall" | "runtime.goexit"
        )
    }

    /// Whether its name says that it hands something on, as `Queue::push` and `send_timeout` do.
    pub(crate) fn hands_on(&self) -> bool {
        const VERBS: [&str; 6] = ["send", "put", "push", "enqueue", "offer", "submit"];
        let mut words = self.name.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| VERBS.contains(&word))
    }

    /// Whether a runtime made its code, with a name or without.
    pub(crate) fn is_generated(&self) -> bool {
        (self.binary.as_ref()).map_or(self.role <= Role::Support, |path| path.starts_with("//"))
    }

    /// Whether its source is one that Cargo fetched.
    pub(crate) fn is_in_a_dependency(&self) -> bool {
        let file = self.file.as_deref().unwrap_or_default();
        file.contains("cargo/registry/") || file.contains("cargo/git/")
    }

    /// Whether it is in the Rust crate that its binary is named after.
    pub(crate) fn is_in_main_crate(&self) -> bool {
        let (name, file) = (
            self.name.trim_start_matches('<'),
            self.library().unwrap_or_default(),
        );
        name.split_at_checked(file.len())
            .is_some_and(|(scope, rest)| rest.starts_with("::") && scope == file.replace('-', "_"))
    }

    /// The name of the binary's file.
    pub(crate) fn library(&self) -> Option<&str> {
        self.binary.as_deref()?.rsplit('/').next()
    }

    /// `file:line`, or as much of it as is known.
    pub(crate) fn source(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(match self.line {
            Some(line) => format!("{file}:{line}"),
            None => file.to_string(),
        })
    }
}

impl std::fmt::Display for Frame {
    /// `_[k]` is how flame graph tools mark a kernel function.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.name, if self.kernel { "_[k]" } else { "" })
    }
}

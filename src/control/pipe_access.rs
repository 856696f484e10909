//! Who may use the named pipe.
//!
//! By default an elevated process's pipe is for administrators only, and so not for the same user's
//! ordinary terminal.

#![expect(unsafe_code, reason = "wraps OS calls")]

use std::io;
use std::ptr::null_mut;

use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};
use windows_sys::Win32::Foundation::{HANDLE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidA, ConvertStringSecurityDescriptorToSecurityDescriptorA, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    GetTokenInformation, SECURITY_ATTRIBUTES, TOKEN_USER, TokenUser,
};

/// The pseudo-handle that `GetCurrentProcessToken`, an inline function, returns.
const OWN_TOKEN: isize = -4;

/// A security descriptor in its text form.
pub struct PipeAccess(std::ffi::CString);

impl PipeAccess {
    /// Admits the system, administrators and this process's user, and nobody else.
    pub fn for_this_user() -> io::Result<Self> {
        let text = format!("D:P(A;;GA;;;SY)(A;;GA;;;BA)(A;;GA;;;{})", own_user()?);
        Ok(Self(std::ffi::CString::new(text)?))
    }

    pub fn create(&self, options: &ServerOptions, name: &str) -> io::Result<NamedPipeServer> {
        let mut attributes = SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: null_mut(),
            bInheritHandle: 0,
        };
        // SAFETY: the text ends in a NUL. The descriptor is freed only after the pipe has copied it.
        unsafe {
            check(ConvertStringSecurityDescriptorToSecurityDescriptorA(
                self.0.as_ptr().cast(),
                SDDL_REVISION_1,
                &mut attributes.lpSecurityDescriptor,
                null_mut(),
            ))?;
            let pipe =
                options.create_with_security_attributes_raw(name, (&raw mut attributes).cast());
            LocalFree(attributes.lpSecurityDescriptor);
            pipe
        }
    }
}

/// Returns the SID of this process's user, such as `S-1-5-21-1-2-3-1001`.
fn own_user() -> io::Result<String> {
    // A SID has at most 68 bytes, and follows the structure that points to it.
    let mut buffer = [0_u64; 16];
    let (mut length, mut text) = (0, null_mut());
    // SAFETY: the buffer has the size that is given, and a TOKEN_USER's alignment. The text is
    // copied before it is freed.
    unsafe {
        let (start, size) = (buffer.as_mut_ptr(), size_of_val(&buffer) as u32);
        check(GetTokenInformation(
            OWN_TOKEN as HANDLE,
            TokenUser,
            start.cast(),
            size,
            &mut length,
        ))?;
        check(ConvertSidToStringSidA((*start.cast::<TOKEN_USER>()).User.Sid, &mut text))?;
        let sid = std::ffi::CStr::from_ptr(text.cast()).to_string_lossy().into_owned();
        LocalFree(text.cast());
        Ok(sid)
    }
}

fn check(outcome: i32) -> io::Result<()> {
    if outcome == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

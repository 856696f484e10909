//! Notices that the user signs out of Windows, or shuts it down.
//!
//! A program that has loaded user32.dll gets no console event for that. Only a window is told.

#![expect(unsafe_code, reason = "wraps OS calls")]

use std::ptr::{null, null_mut};
use std::{io, thread};

use tokio::sync::Notify;
use windows_sys::Win32::Foundation::{HWND, LPARAM, LRESULT, WPARAM};
use windows_sys::Win32::UI::WindowsAndMessaging::{
    CreateWindowExW, DefWindowProcW, DispatchMessageW, GetMessageW, MSG, RegisterClassW,
    WM_ENDSESSION, WNDCLASSW,
};
use windows_sys::w;

static HAS_ENDED: Notify = Notify::const_new();

pub struct SessionEnd(());

impl SessionEnd {
    pub fn listen() -> io::Result<Self> {
        thread::Builder::new().spawn(run_hidden_window).map(|_| Self(()))
    }

    pub async fn wait(&self) {
        HAS_ENDED.notified().await;
    }
}

fn run_hidden_window() {
    let name = w!("kindlb");
    let class = WNDCLASSW { lpfnWndProc: Some(handle), lpszClassName: name, ..Default::default() };
    let mut message = MSG::default();
    // SAFETY: the name is static and ends in a NUL, and every other pointer may be null.
    unsafe {
        RegisterClassW(&class);
        CreateWindowExW(0, name, name, 0, 0, 0, 0, 0, null_mut(), null_mut(), null_mut(), null());
        while GetMessageW(&mut message, null_mut(), 0, 0) > 0 {
            DispatchMessageW(&message);
        }
    }
}

extern "system" fn handle(window: HWND, message: u32, first: WPARAM, second: LPARAM) -> LRESULT {
    if message == WM_ENDSESSION && first != 0 {
        HAS_ENDED.notify_one();
        // Windows kills the process once this returns. The process exits when it has cleaned up.
        loop {
            thread::park();
        }
    }
    // SAFETY: the arguments are those that Windows has passed.
    unsafe { DefWindowProcW(window, message, first, second) }
}

//! What the safe `nftnl` crate lacks: arbitrary expressions, maps, counters and table-wide flushes.
//!
//! libnftnl objects are bags of numbered attributes, so one description serves them all.
#![expect(unsafe_code, reason = "wraps libnftnl")]

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

use nftnl::expr::Expression;
use nftnl::nftnl_sys::{self as sys, libc};
use nftnl::{MsgType, NlMsg, ProtoFamily, Rule};

/// Attributes, each with the bytes of the C type that libnftnl expects for it.
#[derive(Clone, Default)]
pub struct Attributes(Vec<(u16, Vec<u8>)>);

impl Attributes {
    pub fn bytes(mut self, attribute: u32, value: &[u8]) -> Self {
        self.0.push((attribute as u16, value.to_vec()));
        self
    }

    pub fn u32(self, attribute: u32, value: u32) -> Self {
        self.bytes(attribute, &value.to_ne_bytes())
    }

    pub fn text(self, attribute: u32, value: &str) -> Self {
        self.bytes(attribute, c_string(value).as_bytes_with_nul())
    }

    fn each(&self, mut set: impl FnMut(u16, *const c_void, u32)) {
        for (attribute, value) in &self.0 {
            // libnftnl reads integers through the pointer, so it must be aligned for them.
            let mut aligned = vec![0u64; value.len().div_ceil(8)];
            for (word, chunk) in aligned.iter_mut().zip(value.chunks(8)) {
                let mut bytes = [0; 8];
                bytes[..chunk.len()].copy_from_slice(chunk);
                *word = u64::from_ne_bytes(bytes);
            }
            set(*attribute, aligned.as_ptr().cast(), value.len() as u32);
        }
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and records hold no NUL")
}

fn allocated<T>(pointer: *mut T) -> NonNull<T> {
    NonNull::new(pointer).expect("libnftnl is out of memory or does not know an expression")
}

pub struct Expr(pub &'static CStr, pub Attributes);

impl Expression for Expr {
    fn to_expr(&self, _: &Rule<'_>) -> NonNull<sys::nftnl_expr> {
        // SAFETY: the name is a C string. The rule takes ownership of the expression.
        let expr = allocated(unsafe { sys::nftnl_expr_alloc(self.0.as_ptr()) });
        // SAFETY: `data` points to `length` aligned bytes, which libnftnl copies.
        self.1.each(|attribute, data, length| unsafe {
            sys::nftnl_expr_set(expr.as_ptr(), attribute, data, length);
        });
        expr
    }
}

pub enum Body {
    /// Without a handle, selects all rules of a chain or table.
    Rules(Attributes),
    Object(Attributes),
    Set(Attributes),
    /// A set and some of its elements. An empty list selects all elements.
    Elements(Attributes, Vec<Attributes>),
}

/// This many of the largest elements fit in a netlink attribute's 64 KiB.
pub const ELEMENTS_PER_MESSAGE: usize = 128;

/// A message with its `NFT_MSG_*` type, and the family of its table.
pub struct Message(pub i32, pub Body, pub ProtoFamily);

// SAFETY: names are at most 256 bytes and elements are limited in number, so no message is larger
// than `nft_nlmsg_maxsize`.
unsafe impl NlMsg for Message {
    unsafe fn write(&self, buffer: *mut c_void, sequence: u32, verb: MsgType) {
        let flags = if verb == MsgType::Add { libc::NLM_F_CREATE as u16 } else { 0 };
        let family = self.2 as u16;
        // SAFETY: the caller provides a buffer of `nft_nlmsg_maxsize`. Each object is allocated,
        // filled from aligned bytes that libnftnl copies, and freed here; a set owns its elements.
        unsafe {
            let header =
                sys::nftnl_nlmsg_build_hdr(buffer.cast(), self.0 as u16, family, flags, sequence);
            match &self.1 {
                Body::Rules(attributes) => {
                    let rule = allocated(sys::nftnl_rule_alloc()).as_ptr();
                    attributes.each(|key, data, length| {
                        _ = sys::nftnl_rule_set_data(rule, key, data, length)
                    });
                    sys::nftnl_rule_nlmsg_build_payload(header, rule);
                    sys::nftnl_rule_free(rule);
                }
                Body::Object(attributes) => {
                    let object = allocated(sys::nftnl_obj_alloc()).as_ptr();
                    attributes.each(|key, data, length| {
                        sys::nftnl_obj_set_data(object, key, data, length)
                    });
                    sys::nftnl_obj_nlmsg_build_payload(header, object);
                    sys::nftnl_obj_free(object);
                }
                Body::Set(attributes) | Body::Elements(attributes, _) => {
                    let set = allocated(sys::nftnl_set_alloc()).as_ptr();
                    attributes.each(|key, data, length| {
                        _ = sys::nftnl_set_set_data(set, key, data, length)
                    });
                    if let Body::Elements(_, elements) = &self.1 {
                        assert!(elements.len() <= ELEMENTS_PER_MESSAGE);
                        for attributes in elements {
                            let element = allocated(sys::nftnl_set_elem_alloc()).as_ptr();
                            attributes.each(|key, data, length| {
                                _ = sys::nftnl_set_elem_set(element, key, data, length)
                            });
                            sys::nftnl_set_elem_add(set, element);
                        }
                        sys::nftnl_set_elems_nlmsg_build_payload(header, set);
                    } else {
                        sys::nftnl_set_nlmsg_build_payload(header, set);
                    }
                    sys::nftnl_set_free(set);
                }
            }
        }
    }
}

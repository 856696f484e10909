//! The one form of a path, so that no spelling of it gets past the rule that it means.

/// Decodes the characters that need no escape, and resolves dot segments. An escaped slash and an
/// empty segment stay, because applications tell them from a slash and from no segment.
pub fn normalise(path: &str) -> Result<String, &'static str> {
    let rest = path.strip_prefix('/').ok_or("the path does not begin with a slash")?;
    if !rest.bytes().any(|byte| byte == b'%' || byte == b'.') {
        return Ok(path.to_owned());
    }
    let decoded = decode_unreserved(rest)?;
    let mut kept: Vec<&str> = Vec::new();
    let mut segments = decoded.split('/').peekable();
    while let Some(segment) = segments.next() {
        if segment == ".." {
            kept.pop();
        }
        if !matches!(segment, "." | "..") {
            kept.push(segment);
        } else if segments.peek().is_none() {
            kept.push("");
        }
    }
    Ok(format!("/{}", kept.join("/")))
}

fn decode_unreserved(path: &str) -> Result<String, &'static str> {
    let mut pieces = path.split('%');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let digits = piece.get(..2).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            None => return Err("the path has a % that is not followed by two hexadecimal digits"),
            Some(0) => return Err("the path has %00 in it"),
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                decoded.push(byte.into());
            }
            Some(byte) => decoded += &format!("%{byte:02X}"),
        }
        decoded += &piece[2..];
    }
    Ok(decoded)
}

/// Returns a normal path as nginx and many applications read it, with `%2F` for a slash and `//` for one.
/// It is `None` if that is no different.
pub fn flatten(path: &str) -> Option<String> {
    if !path.contains("//") && !path.contains("%2F") {
        return None;
    }
    let mut merged = String::with_capacity(path.len());
    for character in path.replace("%2F", "/").chars() {
        if character != '/' || !merged.ends_with('/') {
            merged.push(character);
        }
    }
    normalise(&merged).ok()
}

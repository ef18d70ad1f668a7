//! A snapshot does not say which process of a job wrote it, but its name mostly does.

/// The number in `rank3`, `rank_3`, `rank-3` or `rank=3`, in the file's name or else in its folder's.
pub fn rank_in_name(path: &str) -> Option<u32> {
    path.rsplit(['/', '\\']).take(2).find_map(|name| {
        let name = name.to_ascii_lowercase();
        name.match_indices("rank").find_map(|(at, word)| {
            let (before, after) = (&name[..at], &name[at + word.len()..]);
            let rest = after.strip_prefix(['_', '-', '=']).unwrap_or(after);
            let digits = rest.split(|character: char| !character.is_ascii_digit()).next()?;
            // The rank of an adapter's matrices is no process.
            let is_other =
                before.ends_with(char::is_alphabetic) || before.trim_end_matches(['_', '-']).ends_with("lora");
            digits.parse().ok().filter(|_| !is_other)
        })
    })
}

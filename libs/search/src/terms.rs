//! From a text to what it is found by. Terms are stored, so a change here needs a migration that clears them.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// A hash of a stem, of a word's beginning, or of a few characters of a script that has no spaces.
pub type Term = i32;

const MAX_WORD_CHARS: usize = 48;
/// Words that begin alike are mostly forms of one another, in languages that have no stemmer here too.
const BEGINNING_CHARS: usize = 5;
/// Without these, nearly any English task would recall any English memory. It is sorted.
const COMMON: [&str; 64] = [
    "a", "am", "an", "and", "are", "as", "at", "be", "been", "but", "by", "can", "did", "do", "does", "for", "from",
    "had", "has", "have", "he", "her", "his", "how", "i", "if", "in", "is", "it", "its", "me", "my", "no", "not", "of",
    "on", "or", "our", "s", "she", "should", "so", "that", "the", "their", "them", "there", "they", "this", "to",
    "was", "we", "were", "what", "when", "where", "which", "who", "whom", "why", "will", "with", "you", "your",
];

#[derive(Clone, Copy, PartialEq)]
enum Script {
    Between,
    Spaced,
    /// Chinese, Japanese and Korean, where a character says about as much as a syllable.
    Syllabic,
    /// Thai, Lao, Burmese and Khmer.
    Unspaced,
}

fn script_of(character: char) -> Script {
    match character {
        _ if character.is_ascii() => {
            if character.is_ascii_alphanumeric() {
                Script::Spaced
            } else {
                Script::Between
            }
        }
        _ if !character.is_alphanumeric() && !is_combining_mark(character) => Script::Between,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' => Script::Unspaced,
        '\u{2e80}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}' => {
            Script::Syllabic
        }
        _ => Script::Spaced,
    }
}

/// FNV-1a, which is the same on every machine and in every release.
fn hash(characters: impl IntoIterator<Item = char>) -> Term {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let each = |hash, character: char| character.encode_utf8(&mut [0; 4]).bytes().fold(hash, step);
    characters.into_iter().fold(0x811c_9dc5, each).cast_signed()
}

/// In order, and each as often as it occurs.
pub fn terms(text: &str) -> Vec<Term> {
    // A soft hyphen or a joiner is inside a word, and is not seen.
    let shown = text.nfkc().filter(|character| !matches!(character, '\u{ad}' | '\u{200c}' | '\u{200d}' | '\u{2060}'));
    let (characters, mut terms) = (Vec::from_iter(shown.flat_map(char::to_lowercase)), Vec::new());
    for run in characters.chunk_by(|one, next| script_of(*one) == script_of(*next)) {
        let lengths = match script_of(run[0]) {
            Script::Between => continue,
            Script::Spaced => {
                add_word(&String::from_iter(run.iter().take(MAX_WORD_CHARS)), &mut terms);
                continue;
            }
            Script::Syllabic => [1, 2],
            Script::Unspaced => [2, 3],
        };
        let groups = lengths.into_iter().flat_map(|length| run.windows(length.min(run.len())));
        terms.extend(groups.map(|group| hash(group.iter().copied())));
    }
    terms
}

fn add_word(word: &str, terms: &mut Vec<Term>) {
    let plain = without_accents(word);
    if plain.is_empty() || COMMON.binary_search(&plain.as_str()).is_ok() {
        return;
    }
    let stemmed = |algorithm, word: &str| Stemmer::create(algorithm).stem(word).into_owned();
    let stem = match word.chars().next().unwrap_or_default() {
        _ if word.contains(char::is_numeric) => return terms.extend([hash(plain.chars()); 2]),
        // Its endings tell й from и.
        '\u{400}'..='\u{4ff}' => without_accents(&stemmed(Algorithm::Russian, &word.replace('ё', "е"))),
        // The library's Greek stemmer panics on some words.
        '\u{370}'..='\u{3ff}' => {
            let stem = plain.trim_end_matches(['σ', 'ν']).trim_end_matches(['α', 'ε', 'η', 'ι', 'ο', 'υ', 'ω']);
            (if stem.chars().count() < 2 { &plain } else { stem }).to_owned()
        }
        '\u{600}'..='\u{6ff}' => {
            // Its words change at both ends.
            let stem = stemmed(Algorithm::Arabic, &plain);
            let letters = Vec::from_iter(stem.chars());
            terms.extend(letters.windows(3).map(|three| hash(three.iter().copied())));
            return terms.push(hash(letters));
        }
        _ => stemmed(Algorithm::English, &plain),
    };
    terms.extend([hash(stem.chars()), hash(plain.chars().take(BEGINNING_CHARS))]);
    // Where accents come and go with the ending, as in Häuser, the stem is often shorter.
    terms.extend((plain != word).then(|| hash(plain.chars().take(BEGINNING_CHARS - 1))));
}

/// The marks of Indic scripts are letters, and stay.
fn without_accents(word: &str) -> String {
    let mut plain = String::new();
    for character in word.nfd() {
        match character {
            '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5c7}' | '\u{640}' | '\u{64b}'..='\u{65f}' | '\u{670}' => {}
            'ß' => plain.push_str("ss"),
            'æ' => plain.push_str("ae"),
            'œ' => plain.push_str("oe"),
            'ø' => plain.push('o'),
            'ł' => plain.push('l'),
            'đ' => plain.push('d'),
            'ı' => plain.push('i'),
            'ς' => plain.push('σ'),
            other => plain.push(other),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meet(one: &str, other: &str) -> bool {
        terms(one).iter().any(|term| terms(other).contains(term))
    }

    #[test]
    fn forms_of_a_word_meet_in_any_script_and_other_words_do_not() {
        assert!(COMMON.is_sorted());
        for (one, other) in [
            ("Überweisung", "UBERWEISUNGEN"),
            ("Straße", "strasse"),
            ("Häuser", "Haus"),
            ("cafe\u{301}", "Café"),
            ("running", "runs"),
            ("ＡＢ１２", "ab12"),
            ("İSTANBUL", "istanbul'da"),
            ("счёт", "счета"),
            ("ΛΟΓΟΣ", "λόγου"),
            ("الكتاب", "كِتَاب"),
            ("客户希望发票用邮寄", "发票怎么寄？"),
            ("請求書を郵送", "郵送して"),
            ("영수증을", "영수증"),
            ("ลูกค้าต้องการใบเสร็จ", "ใบเสร็จ"),
            ("किताबें", "किताब"),
        ] {
            assert!(meet(one, other), "{one} {other}");
        }
        for (one, other) in [("the kettle", "the invoice"), ("order 123456", "123457"), ("कल", "कुल"), ("\0<>", "\0<>")]
        {
            assert!(!meet(one, other), "{one} {other}");
        }
    }

    #[test]
    fn any_word_of_a_script_that_is_stemmed_has_terms() {
        let mut seed = 1_usize;
        for letters in ["ισατοεηυ", "аеиоывшйстьюя", "الويهتنبكفةمسأء", "sedingylatzé"]
        {
            let letters = Vec::from_iter(letters.chars());
            let mut letter = || {
                seed = seed * 48_271 % 2_147_483_647;
                letters[seed % letters.len()]
            };
            for length in (0..20_000).map(|word| 7 - word % 7) {
                let word = String::from_iter((0..length).map(|_| letter()));
                assert!(!terms(&word).is_empty() || COMMON.contains(&without_accents(&word).as_str()), "{word}");
            }
        }
        assert!(meet("ισαισα", "ΊΣΑΙΣΑ"));
    }

    #[test]
    fn stored_terms_keep_their_values() {
        assert_eq!(terms("Foobar")[0].cast_unsigned(), 0xbf9c_f968);
    }
}

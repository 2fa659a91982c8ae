//! Recognises what a server logs under another `lc_messages`, so that it is refused with that cause.

pub const REASON: &str = "its message is not in English; set lc_messages = 'C', reload the server, and log the statements again";

/// The severity LOG, in the languages that translate it.
pub const LOG_LABELS: [&str; 6] = [
    "LOGG",
    "СООБЩЕНИЕ",
    "ЗАПИСУВАННЯ",
    "ჟურნალი",
    "로그",
    "日志",
];

/// Each language's words for a duration, a statement, and the execution of a prepared one.
const OPENINGS: [[&str; 3]; 11] = [
    ["Dauer", "Anweisung", "Ausführen"],
    ["duración", "sentencia", "ejecutar"],
    ["durée", "instruction", "exécute"],
    ["durata", "istruzione", "esecuzione di"],
    ["varaktighet", "sats", "kör"],
    ["продолжительность", "оператор", "выполнение"],
    ["тривалість", "оператор", "виконувати"],
    ["ხანგრძლივობა", "ოპერატორი", "გაშვება"],
    ["期間", "文", "実行"],
    ["실행시간", "명령 구문", "쿼리실행"],
    ["执行时间", "语句", "执行"],
];

pub fn tells_of_a_statement(message: &str) -> bool {
    let opens = |word: &&str| {
        (message.strip_prefix(word)).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
    };
    // Korean has a second word for the duration of a prepared statement.
    OPENINGS
        .as_flattened()
        .iter()
        .chain(&["수행시간"])
        .any(opens)
}

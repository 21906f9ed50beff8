"""Glossary files as people save them, and ones that must be refused."""

TERMS = {"ticket": "Vorgang", '5" disk, old': "Diskette; alt"}
# The playground's tests read these files too.
SAVED = {
    "typed tabs": 'ticket\tVorgang\n5" disk, old\tDiskette; alt\n',
    "padded tabs": '\ufeffSource\tTarget\r\n ticket \t Vorgang\r\n'
    '"5"" disk, old"\tDiskette; alt\tnote\r\n\t',
    "comments": '# a, b\n# c, source, target\nen\tde\nticket\tVorgang\nticket\tVorgang\n'
    '5" disk, old\tDiskette; alt',
    "named languages": 'ID\tEnglish (US)\tGerman\n1\tticket\tVorgang\n'
    '2\t5" disk, old\tDiskette; alt',
    "a note of several lines": 'target\tsource\nVorgang\tticket\t"a note,\n\n""so"""\n'
    'Diskette; alt\t5" disk, old',
    "commas": 'ticket,Vorgang\r\n"5"" disk, old",Diskette; alt\r\n',
    "typed commas": 'ticket, Vorgang\n"5"" disk, old", Diskette; alt,\n',
    "semicolons": '\ufeffticket;Vorgang\r;\r"5"" disk, old";"Diskette; alt"\r;\r',
    "Excel's separator line": 'sep=;\nticket;Vorgang\n5" disk, old;"Diskette; alt"',
    "a title": 'Terms, 2024;;\n;Source_Term;Target_Term\n;ticket;Vorgang\n'
    ';5" disk, old;"Diskette; alt"',
    "a title above tabs": 'Terms, 2024\nFor us, by us\nEnglish\tGerman\nticket\tVorgang\n'
    '5" disk, old\tDiskette; alt',
    "details above the heading": 'Client,Acme\n,\nen,de\nticket,Vorgang\n'
    '"5"" disk, old",Diskette; alt',
    "a comment above the heading": '# Monday, noon\nen,de\nticket,Vorgang\n'
    '"5"" disk, old",Diskette; alt',
    "a repeated heading": 'source,target\nticket,Vorgang\nsource,target\n'
    '"5"" disk, old",Diskette; alt',
}  # fmt: skip
UNCLEAR = {
    "a\tb\nc\td\nticket;Vorgang": "line 3: no tab between",
    "a,b\nticket": "line 2: no comma between",
    "Our terms\na,b": "line 1: no tab, comma or semicolon.*if it is a title",
    "Our terms,\n,\na,b": "line 1: the translation of 'Our terms' is empty; if it is a title",
    "a\tb\na\tc": "line 2: 'a' already has",
    "a,b\nc,": "line 2: the translation of 'c' is empty",
    "a,b\nc, d,e": "line 2: more cells than in the first row",
    "a,b;c\nd;e,f": "both commas and semicolons could separate",
    "a,b\nsource,target\nc,d": "line 1: this may be a term, but a heading follows",
    "English\tFrench\tGerman\na\tb\tc": "line 1: the heading names 3 languages",
}

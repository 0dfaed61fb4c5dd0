"""Maps the symbols and names of currencies to ISO 4217 codes."""

from functools import cache

from consense.core.text.abbreviations import parse_table

_SPELLINGS = parse_table("""
    us$ usd$ $us=USD, € euro euros=EUR, sterling quid=GBP, yen jp¥ 円=JPY, yuan rmb renminbi cn¥=CNY, ₹=INR,
    c$ ca$ can$ cdn$=CAD, a$ au$=AUD, nz$=NZD, hk$=HKD, s$ sg$=SGD, nt$=TWD, r$ reais=BRL, mx$=MXN, ₩=KRW, ₽=RUB,
    ₺=TRY, ₪ shekels=ILS, ₿ btc bitcoin bitcoins=XBT, ₴=UAH, ₦ naira=NGN, ₱=PHP, ₫=VND, ฿ baht=THB, zł zloty=PLN,
    kč=CZK, kronor=SEK, rupiah=IDR, ringgit=MYR
""") | {
    "british pounds": "GBP", "pounds sterling": "GBP", "japanese yen": "JPY", "chinese yuan": "CNY",
    "korean won": "KRW", "south african rand": "ZAR", "swedish kronor": "SEK", "norwegian kroner": "NOK",
    "danish kroner": "DKK",
}  # fmt: skip
_FAMILIES = parse_table("""
    $=dollar peso, dollar dollars=dollar, £ pound pounds=pound, peso pesos=peso, franc francs fr=franc,
    rs ₨ rupee rupees=rupee, kr=krona krone, krona=krona, krone kroner=krone, crown crowns=krona krone koruna,
    ¥=yen yuan, 元=yuan dollar, dinar dinars=dinar, dirham dirhams=dirham, riyal riyals rial rials=riyal rial,
    shilling shillings=shilling, lira=lira, ruble rubles rouble roubles=ruble, won=won, rand r=rand
""")
"""For a spelling that does not identify a currency, the words in the ISO names of those that it may denote."""
DEFAULT_CURRENCIES = parse_table("$ dollar dollars=USD, £=GBP")
"""The meaning of these spellings unless the slot's unit is another of their currencies."""


@cache
def _load_currency_names() -> dict[str, str]:
    import pycountry

    return {currency.alpha_3: currency.name.lower() for currency in pycountry.currencies}


def list_currencies(spelling: str) -> list[str]:
    """Return the codes of the currencies that `spelling` may denote."""
    name = spelling.lower().replace(".", "")
    if name in _SPELLINGS:
        return [_SPELLINGS[name]]
    if name in _FAMILIES:
        words = set(_FAMILIES[name].split())
        return [code for code, iso_name in _load_currency_names().items() if words & set(iso_name.split())]
    if " " in name:
        return [
            code for code, iso_name in _load_currency_names().items() if iso_name == name.removesuffix("s")
        ]
    # In lower case, most codes are words or units, such as "cup".
    code = name.upper()
    is_code = len(code) == 3 and (spelling.isupper() or code in ("CHF", *_SPELLINGS.values()))
    return [code] if is_code and (code in _load_currency_names() or code in _SPELLINGS.values()) else []


def is_shared_currency(spelling: str) -> bool:
    """Return whether `spelling` does not identify one currency, as "kr" and "pesos" do not."""
    return spelling.lower().replace(".", "") in _FAMILIES

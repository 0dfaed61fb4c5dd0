"""Abbreviations of titles and US states in English news text, in lower case and without periods."""


def parse_table(entries: str) -> dict[str, str]:
    """Parse comma-separated `KEY [KEY ...]=EXPANSION` entries into a mapping from each key to its expansion."""
    pairs = (entry.split("=") for entry in entries.split(","))
    return {key: expansion.strip() for keys, expansion in pairs for key in keys.split()}


TITLES = parse_table("""
    adm=admiral, amb=ambassador, asst=assistant, atty=attorney, brig=brigadier, capt=captain, cmdr=commander,
    col=colonel, cpl=corporal, dr=doctor, gen=general, gov=governor, lt=lieutenant, maj=major, pres=president,
    prof=professor, rep=representative, rev=reverend, sen=senator, sgt=sergeant, tv=television, dj=disc jockey,
    vp=vice president, ceo=chief executive officer, cfo=chief financial officer, coo=chief operating officer,
    cto=chief technology officer, mp=member of parliament
""")
STATES = parse_table("""
    ala=alabama, ariz=arizona, ark=arkansas, calif=california, colo=colorado, conn=connecticut, del=delaware,
    fla=florida, ga=georgia, ill=illinois, ind=indiana, kan kans=kansas, ky=kentucky, la=louisiana, md=maryland,
    mass=massachusetts, mich=michigan, minn=minnesota, miss=mississippi, mo=missouri, mont=montana,
    neb nebr=nebraska, nev=nevada, nh=new hampshire, nj=new jersey, nm nmex=new mexico, ny=new york,
    nc=north carolina, nd ndak=north dakota, okla=oklahoma, ore=oregon, pa penn=pennsylvania, ri=rhode island,
    sc=south carolina, sd sdak=south dakota, tenn=tennessee, tex=texas, vt=vermont, va=virginia, wash=washington,
    wva=west virginia, wis wisc=wisconsin, wyo=wyoming
""")

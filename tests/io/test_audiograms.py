"""Audiograms as people write them: read in full, or refused by name."""

import pytest

from filterbank.io.audiograms import load_audiogram

LEFT, RIGHT = {250: 10, 1000: 25, 1500: 40}, {250: -5, 1000: 110, 1500: 120}


@pytest.mark.parametrize(
    "text",
    [
        "frequency,left,right\n250,10,-5\n1000,25,110\n1500,40,120\n",
        "Pure tones\n\nFreq (Hz);R (dB HL);L (dB HL)\n250 Hz;-5;10,0\n1.000;110;25\n1,5k;120 dB;40\n8k;-;\n",
        "Right,Left,Hz\n-5,10,250\n110,25,1000\n120,40,1500\n",
        "kHz\tLeft ear\tRight ear\n0.25\t10\t-5\n1\t25\t110\n1.5\t40\t120\n",
        "Ear,250,500,1k,1.5 kHz\nRight,-5,,110,120\nLeft,10,DNT,25,40\n",
        'Frequency (Hz),250 Hz,"1,000 Hz",1500Hz,\nL,10,25,40,\nR,-5,110,120,\n',
        "Frequency (Hz),Left Ear Threshold (dB),Right Ear Threshold (dB)\n250,10,-5\n1000,25,110\n1500,40,120\n",
        "Hz,Left,Right masked,id\n250,10,-5,7\n1000,25,110,7\n1500,40,120,7\n",
        "Hz,Left Air,Left (bone),RightAir,Right BC\n250,10,0,-5,0\n1000,25,0,110,0\n1500,40,0,120,0\n",
        "Ear,Test,250,1k,1.5k\nLeft,air,10,25,40\nLeft,bone,0,0,0\nRight,air,-5,110,120\n",
        "Ear,2.50E+02,1.00E+03,1.50E+03\nLeft,1.0E+01,25,40\nRight,-5,110,120\n",
        "Ear,250,,1k,1.5k,8k\nLeft,10,,25,40,\nRight,-5,,110,120,\n",
        "Frequency (Hz)   Left   Right\n 250   10   -5\n1000   25   110\n1500   40   120\n",
    ],
)
def test_audiograms_are_read_as_clinics_write_them(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert load_audiogram(tmp_path / "a.csv") == {"left": LEFT, "right": RIGHT}


@pytest.mark.parametrize("text", ["Hz,dB HL\n250,10\n1k,25\n1500,40\n", "250 1k 1.5k\n10 25 40\n"])
def test_one_set_of_values_is_for_both_ears(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert load_audiogram(tmp_path / "a.csv") == {"both": LEFT}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frequency,left,right\n250,NR,10\n", "line 2: left is 'NR'"),
        ("frequency,left,right\n250,5,10\n0.25k,5,10\n", "line 3: the frequency '0.25k' is there twice"),
        ("frequency,left,right\nlow,5,10\n", "not one such as 1000"),
        ("frequency,colour\n250,5\n", "named dB HL"),
        ("frequency,level\n250,500\n", "from -30 to 140"),
        ("ear,250,500,1000\nleft,1,2,3\nleft,1,2,3\n", "a second set of values for left"),
        ("ear,25O,500,1k,2k\nleft,1,2,3,4\n", "'1' is under a heading that is not a frequency"),
        ("ear,250,500,1000\nbone,1,2,3\n", "named dB HL"),
        ("Hz,Left (dB SPL),Right (dB SPL)\n250,5,10\n", "dB SPL.* is not in dB HL"),
        ("Hz,Left,Right\n#DIV/0!,5,10\n500,5,10\n", "line 2: the frequency '#DIV/0!'"),
        ("Hz,Level dBFS\n250,5\n", "dBFS.* is not in dB HL"),
        ("Bone conduction\nHz,Left,Right\n250,5,10\n", "the title above says 'bone'"),
        ("Hz,Left,Right\n250,-10,-15\n1000,-25,-30\n", "write losses as positive numbers"),
        ("Hz    Left  Right\n250         10\n500   20    30\n", "line 2: 2 values under 3 headings"),
        ("kHz,Links,Rechts\n0.5,10,20\n1,15,25\n2,30,40\n", "'Links' is not understood"),
        ("Frequenz,Links,Rechts\n0.25,10,20\n1,15,25\n2,30,40\n", "no header row"),
        ("Hz,Left,Rechts\n250,10,20\n", "'Rechts' is not understood"),
        ("Hz,Left,Right aided\n250,10,20\n", "'Right aided' is not understood"),
        ("Hz,Ear,Threshold\n250,left,20\n", "'Ear' is not understood"),
        ('{"L1": {}}', "needs --listener; its names include L1"),
    ],
)
def test_a_wrong_audiogram_is_named(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=f"a.csv.*{message}"):
        load_audiogram(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Hz,Left\n250,10\n1k,25\n1500,40\n",
        "Left ear\nHz,dB HL\n250,10\n1k,25\n1500,40\n",
        "Hz,L,R\n250,10,\n1k,25,-\n1500,40,\n",
    ],
)
def test_one_ear_s_values_are_for_that_ear_alone(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert load_audiogram(tmp_path / "a.csv") == {"left": LEFT}

"""The works that a paper which uses our results may have to cite."""

from importlib.metadata import version
from typing import Literal, NamedTuple

from tidycircuits.io.formats.latex_text import escape

_VENUE_FIELD = {"article": "journal", "inproceedings": "booktitle", "misc": "howpublished"}
_NEURIPS = "Advances in Neural Information Processing Systems"


class Reference(NamedTuple):
    """`authors` are parted by "; ". A person is "Family, Given", and a group has no comma."""

    key: str
    authors: str
    year: int
    title: str
    venue: str
    kind: Literal["article", "inproceedings", "misc"] = "inproceedings"
    volume: str = ""
    pages: str = ""

    @property
    def cited(self) -> str:
        """As in running text: "Conmy et al., 2023"."""
        families = [name.partition(", ")[0] for name in self.authors.split("; ")]
        names = f"{families[0]} et al." if len(families) > 2 else " and ".join(families)
        return f"{names}, {self.year}"

    def text(self) -> str:
        """One line of a list of references."""
        *others, last = (" ".join(name.split(", ")[::-1]) for name in self.authors.split("; "))
        names = f"{', '.join(others)} and {last}" if others else last
        where = ", ".join(part for part in (self.venue, self.volume, self.pages) if part)
        return f"{names} ({self.year}). {self.title}. {where}."

    def bibtex(self) -> str:
        """In ASCII. Braces keep the capitals of the title, and a group's name in one piece."""
        names = [escape(name) for name in self.authors.split("; ")]
        fields = {
            "author": " and ".join(name if "," in name else f"{{{name}}}" for name in names),
            "title": f"{{{escape(self.title)}}}",
            _VENUE_FIELD[self.kind]: escape(self.venue),
            "volume": self.volume,
            "pages": self.pages.replace("–", "--"),
            "year": str(self.year),
        }
        lines = [f"  {name} = {{{value}}}," for name, value in fields.items() if value]
        return "\n".join([f"@{self.kind}{{{self.key},", *lines, "}"])


_WORKS = (
    Reference(
        "tidycircuits",
        "The tidycircuits authors",
        2026,
        "tidycircuits",
        f"Software, version {version('tidycircuits')}",
        "misc",
    ),
    Reference(
        "phantom",
        "Bayat Makou, Alireza; Niu, Jingcheng; Dutta, Subhabrata; Gurevych, Iryna",
        2026,
        "Many Circuits, One Mechanism: Input Variation and Evaluation Granularity in Circuit "
        "Discovery",
        "arXiv:2606.06267",
        "misc",
    ),
    Reference(
        "acdc",
        "Conmy, Arthur; Mavor-Parker, Augustine N.; Lynch, Aengus; Heimersheim, Stefan; "
        "Garriga-Alonso, Adrià",
        2023,
        "Towards Automated Circuit Discovery for Mechanistic Interpretability",
        _NEURIPS,
    ),
    Reference(
        "eap",
        "Syed, Aaquib; Rager, Can; Conmy, Arthur",
        2024,
        "Attribution Patching Outperforms Automated Circuit Discovery",
        "Proceedings of the 7th BlackboxNLP Workshop: Analyzing and Interpreting Neural Networks "
        "for NLP",
        pages="407–416",
    ),
    Reference(
        "eap-ig",
        "Hanna, Michael; Pezzelle, Sandro; Belinkov, Yonatan",
        2024,
        "Have Faith in Faithfulness: Going Beyond Circuit Overlap When Finding Model Mechanisms",
        "arXiv:2403.17806",
        "misc",
    ),
    Reference(
        "matryoshka",
        "Arora, Aryaman; Acharya, Kirill; Hu, Nathan; Zhang, Yanzhe; Goodman, Noah; Jurafsky, Dan; "
        "Potts, Christopher",
        2026,
        "Matryoshka attribution: Learning to attribute language model outputs to representations "
        "and weights",
        "arXiv:2609.25518",
        "misc",
    ),
    Reference(
        "auto-circuit",
        "Miller, Joseph; Chughtai, Bilal; Saunders, William",
        2024,
        "Transformer Circuit Evaluation Metrics Are Not Robust",
        "First Conference on Language Modeling",
    ),
    Reference(
        "mib",
        "Mueller, Aaron; Geiger, Atticus; Wiegreffe, Sarah; Arad, Dana; Arcuschin, Iván; "
        "Belfki, Adam; Chan, Yik Siu; Fiotto-Kaufman, Jaden; Haklay, Tal; Hanna, Michael; "
        "Huang, Jing; Gupta, Rohan; Nikankin, Yaniv; Orgad, Hadas; Prakash, Nikhil; Reusch, Anja; "
        "Sankaranarayanan, Aruna; Shao, Shun; Stolfo, Alessandro; Tutek, Martin; Zur, Amir; "
        "Bau, David; Belinkov, Yonatan",
        2025,
        "MIB: A Mechanistic Interpretability Benchmark",
        "arXiv:2504.13151",
        "misc",
    ),
    Reference(
        "pythia",
        "Biderman, Stella; Schoelkopf, Hailey; Anthony, Quentin Gregory; Bradley, Herbie; "
        "O'Brien, Kyle; Hallahan, Eric; Khan, Mohammad Aflah; Purohit, Shivanshu; "
        "Prashanth, USVSN Sai; Raff, Edward; Skowron, Aviya; Sutawika, Lintang; van der Wal, Oskar",
        2023,
        "Pythia: A Suite for Analyzing Large Language Models Across Training and Scaling",
        "International Conference on Machine Learning",
        pages="2397–2430",
    ),
    Reference(
        "gpt2",
        "Radford, Alec; Wu, Jeffrey; Child, Rewon; Luan, David; Amodei, Dario; Sutskever, Ilya",
        2019,
        "Language Models are Unsupervised Multitask Learners",
        "OpenAI technical report",
        "misc",
    ),
    Reference(
        "ioi",
        "Wang, Kevin; Variengien, Alexandre; Conmy, Arthur; Shlegeris, Buck; Steinhardt, Jacob",
        2023,
        "Interpretability in the Wild: a Circuit for Indirect Object Identification in GPT-2 Small",
        "International Conference on Learning Representations",
    ),
    Reference(
        "greater-than",
        "Hanna, Michael; Liu, Ollie; Variengien, Alexandre",
        2023,
        "How Does GPT-2 Compute Greater-Than?: Interpreting Mathematical Abilities in a "
        "Pre-Trained Language Model",
        _NEURIPS,
    ),
    Reference(
        "tost",
        "Schuirmann, Donald J.",
        1987,
        "A Comparison of the Two One-Sided Tests Procedure and the Power Approach for Assessing "
        "the Equivalence of Average Bioavailability",
        "Journal of Pharmacokinetics and Biopharmaceutics",
        "article",
        volume="15",
        pages="657–680",
    ),
    Reference(
        "fdr",
        "Benjamini, Yoav; Hochberg, Yosef",
        1995,
        "Controlling the False Discovery Rate: A Practical and Powerful Approach to Multiple "
        "Testing",
        "Journal of the Royal Statistical Society: Series B",
        "article",
        volume="57",
        pages="289–300",
    ),
    Reference(
        "mdl",
        "Uyar, Ali",
        2026,
        "What Survives Control Calibration? A Full-Scope Negative Result for a Locked "
        "Minimum-Description Acceptance Criterion",
        "Manuscript, github.com/aliuyar1234/mdca-build-pack",
        "misc",
    ),
    Reference(
        "abstraction",
        "Geiger, Atticus; Lu, Hanson; Icard, Thomas; Potts, Christopher",
        2021,
        "Causal Abstractions of Neural Networks",
        _NEURIPS,
    ),
    Reference(
        "das",
        "Geiger, Atticus; Wu, Zhengxuan; Potts, Christopher; Icard, Thomas; Goodman, Noah",
        2024,
        "Finding Alignments Between Interpretable Causal Variables and Distributed Neural "
        "Representations",
        "Proceedings of the Third Conference on Causal Learning and Reasoning",
        pages="160–187",
    ),
)
REFERENCES: dict[str, Reference] = {work.key: work for work in _WORKS}

"""Pretrained models, with real inputs for them."""

import warnings
import wave

import numpy as np
import torch
import transformers as hf

import opcheck

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPEECH = "/usr/share/sounds/alsa/Front_Center.wav"  # of Debian's alsa-utils
TEXT = (
    "The ferry left at six, before the fog had lifted from the harbour. Most of the passengers "
    "went below for coffee, but an old man stayed at the rail and counted the buoys as they "
    "passed. He had made the crossing every week for forty years, and he knew that the ninth one "
    "leaned to the west. When a child asked him why, he said that a trawler had struck it in the "
    "winter of the great storm, and that nobody had found the money to set it straight. The child "
    "thought about this for a while, and then asked whether the fish had noticed. He admitted that "
    "he had never asked them, and promised to do so on the way back."
)


def tokens(name, count):
    return hf.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids[:, :count]


def photograph():
    from skimage import data

    image = torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 127.5 - 1
    return torch.nn.functional.interpolate(image, size=224, mode="area")


def speech():
    with wave.open(SPEECH) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)[::3] / 32768
    extractor = hf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    return extractor(samples, sampling_rate=16000, return_tensors="pt").input_features


# Each one's class, name and inputs.
MODELS = {
    "SmolLM2": (hf.AutoModelForCausalLM, SMOLLM, lambda: tokens(SMOLLM, 32)),
    "distilgpt2": (
        hf.AutoModelForCausalLM,
        "distilbert/distilgpt2",
        lambda: tokens("distilbert/distilgpt2", 32),
    ),
    "ViT": (hf.AutoModelForImageClassification, "google/vit-base-patch16-224", photograph),
    "ResNet-50": (hf.AutoModelForImageClassification, "microsoft/resnet-50", photograph),
    "Whisper": (hf.AutoModel, "openai/whisper-tiny", speech),
}


def load(title, dtype=torch.float32, attention="eager"):
    kind, name, _ = MODELS[title]
    how = {} if title == "ResNet-50" else {"attn_implementation": attention}
    model = kind.from_pretrained(name, dtype=dtype, **how).eval()
    return model.encoder if title == "Whisper" else model


def report_of(model, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", opcheck.UnverifiedWarning)
        try:
            return opcheck.compare(model, **keywords)
        except opcheck.NotVerified as error:
            return error.report | {"text": str(error)}

import pytest

from cloudrl.core.secrets.credentials import credentials_of, is_credential

HEX = "0f3a9c41d27be8650f3a9c41d27be865"
PEM = "-----BEGIN PRIVATE KEY-----\nmadeUpKeyBody\n-----END PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "madeUpHubToken"),
        ("--hub-token", "hf_madeup" + "x" * 20),
        ("trainer.apiKey", "short"),
        ("PGPASSWORD", "two words"),
        ("MYSQL_PWD", "hunter2"),
        ("DB_PASSWORD", "12345678"),
        ("AWS_SECRET_ACCESS_KEY", "/MadeUpQ7MDENGbPxRfiCYMADEUP/KEY3madeUpK"),
        ("AWS_ACCESS_KEY_ID", "MADE7UP2KEY4ID9X"),
        ("wandb_key", HEX),
        ("OPENAI_KEY", "sk-madeUpKey"),
        ("API_KEY_2", "anything"),
        ("GITHUB_TOKEN_READ", HEX),
        ("HEADERS", f"Authorization: Bearer {HEX}"),
        ("DEPLOY", PEM),
        ("https_proxy", "http://u:pw@example.invalid:3128"),
        ("remote", f"https://{HEX}@example.invalid/x.git"),
        ("url", f"https://example.invalid/x?a=1&token={HEX}"),
    ],
)
def test_credentials(name, value):
    assert is_credential(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_new_tokens", "100000000"),
        ("token_budget", "1e9"),
        ("eos_token", "<|endoftext|>"),
        ("eos_token", "end_of_turn"),
        ("eos_token_id", "128001"),
        ("pad_token", "[PAD]"),
        ("--pad-token", "reserved_special_token_0"),
        ("tokenizer", "Qwen/Qwen2.5-0.5B-Instruct"),
        ("sort_key", "episodeRewardMean"),
        ("obs_key", "robot0_eye_in_hand_image"),
        ("rng_key", "12345678901234567890"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-XXXXXXa1B2c3/agent.4242"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/a/path"),
        ("credentials", "conf/gcp.json"),
        ("PWD", "/home/me/study"),
        ("PWD", "/tmp/tmp9aX7qL2mZk4R/JaneDoe/RL+LLM"),
        ("HF_CREDENTIALS", "/Users/JaneDoe/Documents/RL/PPO/MuJoCo/hub (1)"),
        ("use_auth_token", "True"),
        ("secret", "42"),
        ("password", "$DB_PASSWORD"),
        ("api-key", "{api-key}"),
        ("commit", HEX),
        ("remote", "ssh://git@example.invalid/x.git"),
        ("db", "postgres://u:${PW}@example.invalid/x"),
    ],
)
def test_lookalikes(name, value):
    assert not is_credential(name, value)


def test_only_the_password_of_a_url_is_secret():
    assert credentials_of("db", "pg://u:p@ss@example.invalid/x") == [("db_password", "p@ss")]
